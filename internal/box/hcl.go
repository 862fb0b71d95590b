package box

import (
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"

	"devbox/internal/devfile"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const byteOrderMark = "\ufeff"

// decodeHCL fills doc from a catalog or a lock file, and returns its text. The format attribute is
// read first, so that a newer file is reported as newer and not as faulty.
func decodeHCL[T any](name string, data []byte, newest int, doc *T, hint string) (text string, err error) {
	if text, err = devfile.PlainText(data); err != nil {
		return "", ui.Errorf("%s: %w", name, err).WithHint("%s", hint)
	}
	body, diags := devfile.Parse([]byte(text), name)
	if !diags.HasErrors() {
		var head struct {
			Format int      `hcl:"format,optional"`
			Rest   hcl.Body `hcl:",remain"`
		}
		if !gohcl.DecodeBody(body, nil, &head).HasErrors() && head.Format > newest {
			return "", state.Newer(name, head.Format)
		}
		diags = gohcl.DecodeBody(body, nil, doc)
	}
	for _, d := range diags {
		if d.Severity != hcl.DiagError {
			continue
		}
		where := hcl.Range{Filename: name, Start: hcl.InitialPos}
		if d.Subject != nil {
			where = *d.Subject
		}
		return "", faultAt(where, text, strings.TrimSuffix(d.Summary+": "+d.Detail, "."), hint)
	}
	return text, nil
}

func faultAt(where hcl.Range, text, fault, hint string) error {
	err := ui.Errorf("%s line %d: %s", where.Filename, where.Start.Line, fault).WithHint("%s", hint)
	if lines := strings.Split(text, "\n"); where.Start.Line >= 1 && where.Start.Line <= len(lines) {
		return err.WithDetail(fmt.Sprintf("%4d: %s", where.Start.Line, lines[where.Start.Line-1]))
	}
	return err
}
