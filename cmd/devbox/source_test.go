package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// inspect visits the syntax of the packages in internal that a pattern matches, tests apart.
func inspect(t *testing.T, pattern string, visit func(ast.Node)) {
	t.Helper()
	paths, _ := filepath.Glob(root + "/internal/" + pattern + "/*.go")
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			visit(node)
		}
	}
}

// textOf joins the literals of an expression. Any other part stands for a letter.
func textOf(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.BasicLit:
		text, _ := strconv.Unquote(e.Value)
		return text
	case *ast.BinaryExpr:
		return textOf(e.X) + textOf(e.Y)
	}
	return "x"
}

func TestLazyPatternsAreValid(t *testing.T) {
	checked := 0
	for _, packages := range []string{"*", "*/*"} {
		inspect(t, packages, func(node ast.Node) {
			if call, ok := node.(*ast.CallExpr); ok && types.ExprString(call.Fun) == "lazy.Regexp" {
				checked++
				if _, err := regexp.Compile(textOf(call.Args[0])); err != nil {
					t.Error(err)
				}
			}
		})
	}
	if checked == 0 {
		t.Error("no pattern was found")
	}
}

func TestTypesOfTheWorkflowsStaySmall(t *testing.T) {
	const most = 42
	own, embeds := map[string]int{}, map[string][]string{}
	for _, name := range []string{"ops", "workspace", "machine"} {
		nameOf := func(e ast.Expr) string {
			text := strings.TrimPrefix(types.ExprString(e), "*")
			if strings.Contains(text, ".") {
				return text
			}
			return name + "." + text
		}
		inspect(t, name, func(node ast.Node) {
			if f, ok := node.(*ast.FuncDecl); ok && f.Recv != nil {
				own[nameOf(f.Recv.List[0].Type)]++
			}
			if spec, ok := node.(*ast.TypeSpec); ok {
				if fields, ok := spec.Type.(*ast.StructType); ok {
					for _, field := range fields.Fields.List {
						if field.Names == nil {
							embeds[nameOf(spec.Name)] = append(embeds[nameOf(spec.Name)], nameOf(field.Type))
						}
					}
				}
			}
		})
	}
	var methods func(string) int
	methods = func(name string) int {
		count := own[name]
		for _, embedded := range embeds[name] {
			count += methods(embedded)
		}
		return count
	}
	for name := range own {
		if methods(name) > most {
			t.Errorf("%s offers %d methods; make a function of what is not about its own state", name, methods(name))
		}
	}
}
