package devfile

import (
	"fmt"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// Parse is hclsyntax.ParseConfig within the limits on depth. The body is nil beyond them.
func Parse(text []byte, name string) (*hclsyntax.Body, hcl.Diagnostics) {
	if diagnostics := checkDepth(hclsyntax.LexConfig(text, name, hcl.InitialPos)); diagnostics != nil {
		return nil, diagnostics
	}
	file, diagnostics := hclsyntax.ParseConfig(text, name, hcl.InitialPos)
	body, _ := file.Body.(*hclsyntax.Body)
	return body, diagnostics
}

// operators each put the expression before or after them one level deeper in the syntax tree.
var operators = []hclsyntax.TokenType{
	hclsyntax.TokenPlus, hclsyntax.TokenMinus, hclsyntax.TokenStar, hclsyntax.TokenSlash, hclsyntax.TokenPercent,
	hclsyntax.TokenAnd, hclsyntax.TokenOr, hclsyntax.TokenBang, hclsyntax.TokenQuestion, hclsyntax.TokenOBrack,
	hclsyntax.TokenEqualOp, hclsyntax.TokenNotEqual, hclsyntax.TokenLessThan, hclsyntax.TokenLessThanEq,
	hclsyntax.TokenGreaterThan, hclsyntax.TokenGreaterThanEq,
}

// chain measures the expressions between one pair of brackets.
type chain struct {
	operators int // in the present expression
	inner     int // the longest chain in its own brackets
	longest   int // of all expressions so far
}

// checkDepth refuses nesting and chains that would overflow the stack: HCL parses and evaluates by recursion.
// It takes a lexer's results, and leaves their errors to the parser.
func checkDepth(tokens hclsyntax.Tokens, _ hcl.Diagnostics) hcl.Diagnostics {
	open := []chain{{}}
	directives, keywordDue := 0, false // of templates: %{if} and %{for}
	for _, token := range tokens {
		if slices.Contains(operators, token.Type) {
			open[len(open)-1].operators++
		}
		switch last := len(open) - 1; token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen,
			hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			open = append(open, chain{})
			keywordDue = token.Type == hclsyntax.TokenTemplateControl
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			if last > 0 {
				open[last-1].inner = max(open[last-1].inner, open[last].longest)
				open = open[:last]
			}
		case hclsyntax.TokenComma, hclsyntax.TokenEqual:
			open[last] = chain{longest: open[last].longest}
		case hclsyntax.TokenIdent:
			if keywordDue {
				directives = max(0, directives+directiveSteps[string(token.Bytes)])
			}
			keywordDue = false
		}
		c := &open[len(open)-1]
		c.longest = max(c.longest, c.operators+c.inner)
		switch {
		case len(open)-1+directives > maxNesting:
			return tooDeep(token.Range, fmt.Sprintf("nested more than %d deep", maxNesting))
		case c.longest > maxChain:
			return tooDeep(token.Range, fmt.Sprintf("more than %d operators in a row", maxChain))
		}
	}
	return nil
}

var directiveSteps = map[string]int{"if": 1, "for": 1, "endif": -1, "endfor": -1}

func tooDeep(at hcl.Range, summary string) hcl.Diagnostics {
	return hcl.Diagnostics{{Severity: hcl.DiagError, Subject: &at, Summary: summary, Detail: "split it into smaller parts"}}
}
