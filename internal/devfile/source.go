package devfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"devbox/internal/ui"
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
			return "", &Fault{Message: "there is no " + Name + " in " + dir + " or above it", Hint: "`devbox init` writes one."}
		}
	}
}

// PlainText undoes what Windows editors do to a text: a byte order mark, and CRLF line endings.
func PlainText(data []byte) ([]byte, error) {
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		return nil, errors.New("it is saved as UTF-16; save it as UTF-8")
	}
	data = bytes.ReplaceAll(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
	if !bytes.Contains(data, []byte("\n")) {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	return data, nil
}

func readLimited(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New(path + " is not a regular file") // opening a pipe could wait for ever
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, errors.New(filepath.Base(path) + " is larger than the limit of " + ui.Bytes(maxFileSize))
	}
	return data, err
}

// parseFile returns nil for a file that has faults.
func (r *report) parseFile(path string) *hclsyntax.Body {
	data, err := readLimited(path)
	if err != nil {
		r.addf(hcl.Range{}, "", "%v", err)
		return nil
	}
	if data, err = PlainText(data); err != nil {
		r.addf(hcl.Range{}, filepath.Base(path), "%v", err)
		return nil
	}
	r.sources[path] = strings.Split(string(data), "\n")
	for i, line := range r.sources[path] {
		if !utf8.ValidString(line) {
			r.addf(hcl.Range{Filename: path, Start: hcl.Pos{Line: i + 1}}, "", "this line is not UTF-8").WithHint("save the file as UTF-8.")
			return nil
		}
	}
	if !bytes.HasSuffix(data, []byte("\n")) {
		data = append(data, '\n') // a heredoc's end needs it
	}
	data = trimHeredocOpeners(data)
	tokens, _ := hclsyntax.LexConfig(data, path, hcl.InitialPos) // the parser reports the same faults
	if at, deep := tooDeep(tokens); deep {
		r.addf(at, "", "nested more than %d deep", maxNesting).WithHint("move the inner parts to locals.")
		return nil
	}
	file, diagnostics := hclsyntax.ParseConfig(data, path, hcl.InitialPos)
	body, _ := file.Body.(*hclsyntax.Body)
	r.secrets.notePlaces(body)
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

// tooDeep finds nesting that would make the parser, which recurses, slow or crash.
func tooDeep(tokens hclsyntax.Tokens) (hcl.Range, bool) {
	depth, signs := 0, 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			depth++
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			depth = max(depth-1, 0)
		case hclsyntax.TokenBang, hclsyntax.TokenMinus:
			signs++
		case hclsyntax.TokenNewline:
		default:
			signs = 0
		}
		if depth+signs > maxNesting {
			return token.Range, true
		}
	}
	return hcl.Range{}, false
}
