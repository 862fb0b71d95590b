package devfile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// The files of a project.
const (
	Name      = "Devfile.hcl"
	LocalName = "Devfile.local.hcl"
)

// Limits, well above real use, that make a runaway file fail quickly.
const (
	maxFileSize = 1 << 20
	maxNesting  = 64
	maxChain    = 2000
	maxMachines = 1000
	maxBlocks   = 100_000
)

// Find returns the folder, dir or its nearest parent, that holds a Devfile.
func Find(dir string) (string, error) {
	for at := dir; ; at = filepath.Dir(at) {
		if _, err := os.Stat(filepath.Join(at, Name)); !errors.Is(err, fs.ErrNotExist) {
			return at, err
		}
		if at == filepath.Dir(at) {
			hint := "`devbox init` writes one."
			if FindVagrantfile(dir) != "" {
				hint = "`devbox import` writes one from your Vagrantfile."
			}
			return "", &Fault{Message: "there is no " + Name + " in " + dir + " or above it", Hint: hint}
		}
	}
}

// parseFile returns nil for a file that has faults.
func (r *report) parseFile(path string) *hclsyntax.Body {
	data, err := ReadFile(path)
	if err != nil {
		r.addf(hcl.Range{}, "", "%v", err)
		return nil
	}
	return r.parseText(path, data)
}

func (r *report) parseText(path string, data []byte) *hclsyntax.Body {
	text, err := PlainText(data)
	if err != nil {
		r.addf(hcl.Range{}, filepath.Base(path), "%v", err)
		return nil
	}
	r.sources[path] = strings.Split(text, "\n")
	for i, line := range r.sources[path] {
		if !utf8.ValidString(line) {
			r.addf(hcl.Range{Filename: path, Start: hcl.Pos{Line: i + 1}}, "", "this line is not UTF-8").WithHint("save the file as UTF-8.")
			return nil
		}
	}
	text = strings.TrimSuffix(text, "\n") + "\n" // a heredoc's end needs it
	body, diagnostics := Parse(trimHeredocOpeners([]byte(text)), path)
	// With a syntax error, nothing tells which variables are sensitive.
	r.secrets.anySensitive = r.secrets.anySensitive || strings.Contains(text, "sensitive")
	r.secrets.allDefaults = r.secrets.allDefaults || r.secrets.anySensitive && diagnostics.HasErrors()
	if body != nil {
		r.secrets.notePlaces(body, false)
	}
	if r.addDiagnostics("", diagnostics) {
		return nil
	}
	for _, a := range body.Attributes {
		addMeters(a)
	}
	for _, block := range body.Blocks {
		if block.Type != "variable" {
			addMeters(block)
		} else if a := block.Body.Attributes["default"]; a != nil {
			addMeters(a) // a type is read by its syntax, which must stay as it is
		}
	}
	return body
}

var spacedOpener = regexp.MustCompile(`(<<-?[\w-]+)[ \t]+\n`)

// trimHeredocOpeners removes unseen spaces after <<EOT, which HCL refuses. The same text inside a heredoc stays.
func trimHeredocOpeners(data []byte) []byte {
	if !spacedOpener.Match(data) {
		return data
	}
	lines := bytes.Split(data, []byte("\n"))
	tokens, _ := hclsyntax.LexConfig(spacedOpener.ReplaceAll(data, []byte("$1\n")), "", hcl.InitialPos)
	for _, token := range tokens {
		if i := token.Range.Start.Line - 1; token.Type == hclsyntax.TokenOHeredoc && i < len(lines) {
			lines[i] = bytes.TrimRight(lines[i], " \t")
		}
	}
	return bytes.Join(lines, []byte("\n"))
}
