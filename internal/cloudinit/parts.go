package cloudinit

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"

	"devbox/internal/lazy"
)

// The types of parts that devbox tells apart.
const (
	configType  = "text/cloud-config"
	scriptType  = "text/x-shellscript"
	hookType    = "text/cloud-boothook"
	handlerType = "text/part-handler"
	jinjaType   = "text/jinja2"
)

// part is one piece of user-data.
type part struct {
	kind, filename, mergeType string
	body                      string
}

// firstLines gives a text's type. A longer start comes before a shorter one that it begins with.
var firstLines = [][2]string{
	{"#!", scriptType},
	{"#include-once", "text/x-include-once-url"},
	{"#include", "text/x-include-url"},
	{"#cloud-boothook", hookType},
	{"#part-handler", handlerType},
	{"#cloud-config-archive", "text/cloud-config-archive"},
	{"#cloud-config-jsonp", "text/cloud-config-jsonp"},
	{header, configType},
	{jinjaHeader, jinjaType},
}

const jinjaHeader = "## template: jinja"

var (
	looseJinjaHeader = lazy.Regexp(`(?i)\A##\s*template:\s*jinja`)
	mimeStart        = lazy.Regexp(`(?i)\A(From [^\n]*\n)?(content-type|mime-version):`)
	jinjaScript      = lazy.Regexp(`\A[^\n]*\n\s*(#!|#cloud-boothook)`)
	namesHost        = lazy.Regexp(`(?m)^[\s{]*["']?(hostname|fqdn)["']?\s*:`)
)

// partOf types a text by its first line, or leaves kind empty.
func partOf(text string) part {
	start := looseJinjaHeader().ReplaceAllString(strings.TrimLeft(text, " \t\r\n"), jinjaHeader)
	for _, known := range firstLines {
		if strings.EqualFold(start[:min(len(start), len(known[0]))], known[0]) {
			return part{kind: known[1], body: start}
		}
	}
	return part{body: text}
}

// configures reports whether cloud-config may come of the part.
func (p part) configures() bool {
	if p.kind == jinjaType {
		return !jinjaScript().MatchString(p.body)
	}
	return !strings.HasPrefix(p.kind, scriptType) && p.kind != hookType && p.kind != handlerType
}

// mayNameHost is also true of a part that only the guest can read.
func (p part) mayNameHost() bool {
	readable := p.kind == jinjaType || strings.HasPrefix(p.kind, configType)
	return p.configures() && (!readable || namesHost().MatchString(p.body))
}

// splitParts reads user-data of any kind. Text with no known first line is cloud-config.
func splitParts(text string) ([]part, error) {
	start := mimeStart().FindStringSubmatch(strings.TrimLeft(text, " \t\n"))
	if start == nil {
		p := partOf(text)
		if p.kind == "" || p.kind == configType {
			p = part{kind: configType, body: text}
		}
		return []part{p}, nil
	}
	message, err := mail.ReadMessage(strings.NewReader(strings.TrimLeft(text, " \t\n")[len(start[1]):]))
	if err != nil {
		return nil, fmt.Errorf("its MIME headers cannot be read, as when no blank line follows them: %w", err)
	}
	return readMIME(textproto.MIMEHeader(message.Header), message.Body, 0)
}

func readMIME(h textproto.MIMEHeader, body io.Reader, depth int) ([]part, error) {
	kind, parameters, err := mime.ParseMediaType(cmp.Or(h.Get("Content-Type"), "text/plain"))
	switch {
	case kind == "":
		return nil, fmt.Errorf("a Content-Type cannot be read: %w", err)
	case !strings.HasPrefix(kind, "multipart/"):
		p, err := readPart(kind, h, body)
		return []part{p}, err
	case parameters["boundary"] == "":
		return nil, errors.New(`its Content-Type names no boundary; write boundary="TEXT"`)
	case depth == maxDepth:
		return nil, errors.New("its MIME parts are too deeply nested")
	}
	// Written by hand, it often lacks the closing boundary, which cloud-init does not need.
	boundary := parameters["boundary"]
	reader := multipart.NewReader(io.MultiReader(body, strings.NewReader("\n--"+boundary+"--\n")), boundary)
	var parts []part
	for {
		next, err := reader.NextRawPart()
		switch {
		case errors.Is(err, io.EOF) && len(parts) == 0:
			return nil, fmt.Errorf("it has no MIME parts; each starts with the line --%s", boundary)
		case errors.Is(err, io.EOF):
			return parts, nil
		case err != nil:
			return nil, fmt.Errorf("the headers of MIME part %d cannot be read; a blank line must follow them", len(parts)+1)
		}
		inner, err := readMIME(next.Header, next, depth+1)
		if err != nil {
			return nil, err
		}
		parts = append(parts, inner...)
	}
}

func readPart(kind string, h textproto.MIMEHeader, body io.Reader) (part, error) {
	switch strings.ToLower(h.Get("Content-Transfer-Encoding")) {
	case "base64":
		body = base64.NewDecoder(base64.StdEncoding, body)
	case "quoted-printable":
		body = quotedprintable.NewReader(body)
	}
	text, err := io.ReadAll(body)
	if err != nil {
		return part{}, fmt.Errorf("a %s part cannot be decoded: %w", kind, err)
	}
	p := partOf(string(text))
	// cloud-init believes the first line only of these.
	if p.kind == "" || !slices.Contains([]string{"text/plain", "text/x-not-multipart", scriptType}, kind) {
		p = part{kind: kind, body: string(text)}
	}
	_, parameters, _ := mime.ParseMediaType(h.Get("Content-Disposition")) // a part needs no name
	p.filename, p.mergeType = parameters["filename"], cmp.Or(h.Get("Merge-Type"), h.Get("X-Merge-Type"))
	return p, nil
}

// joinParts writes MIME. All is in base64, since cloud-init garbles any other text that is not ASCII.
func joinParts(parts []part) ([]byte, error) {
	const boundary, lineLength = "devbox-part", 76
	var text bytes.Buffer
	fmt.Fprintf(&text, "Content-Type: multipart/mixed; boundary=%s\r\nMIME-Version: 1.0\r\n\r\n", boundary)
	writer := multipart.NewWriter(&text)
	if err := writer.SetBoundary(boundary); err != nil {
		return nil, err
	}
	for _, p := range parts {
		h := textproto.MIMEHeader{"Content-Type": {p.kind}, "Content-Transfer-Encoding": {"base64"}}
		if p.filename != "" {
			h.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": p.filename}))
		}
		if p.mergeType != "" {
			h.Set("Merge-Type", p.mergeType)
		}
		body, err := writer.CreatePart(h)
		if err != nil {
			return nil, err
		}
		for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, []byte(p.body)), lineLength) {
			_, _ = fmt.Fprintf(body, "%s\r\n", line) // into a buffer
		}
	}
	err := writer.Close()
	return text.Bytes(), err
}
