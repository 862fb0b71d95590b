package box

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"devbox/internal/state"
	"devbox/internal/ui"
)

const byteOrderMark = "\ufeff"

// decodeHCL fills doc from a catalog or a lock file. The format attribute is
// read first, so that a newer file is reported as newer and not as faulty.
func decodeHCL[T any](name string, text []byte, newest int, doc *T, hint string) error {
	text = bytes.TrimPrefix(text, []byte(byteOrderMark))
	file, diags := hclsyntax.ParseConfig(text, name, hcl.InitialPos)
	if !diags.HasErrors() {
		var head struct {
			Format int      `hcl:"format,optional"`
			Rest   hcl.Body `hcl:",remain"`
		}
		if !gohcl.DecodeBody(file.Body, nil, &head).HasErrors() && head.Format > newest {
			return state.Newer(name, head.Format)
		}
		diags = gohcl.DecodeBody(file.Body, nil, doc)
	}
	for _, d := range diags {
		if d.Severity != hcl.DiagError {
			continue
		}
		where := hcl.Range{Filename: name, Start: hcl.InitialPos}
		if d.Subject != nil {
			where = *d.Subject
		}
		return faultAt(where, text, strings.TrimSuffix(d.Summary+": "+d.Detail, "."), hint)
	}
	return nil
}

func faultAt(where hcl.Range, text []byte, fault, hint string) error {
	err := ui.Errorf("%s line %d: %s", where.Filename, where.Start.Line, fault).WithHint("%s", hint)
	if lines := bytes.Split(text, []byte("\n")); where.Start.Line >= 1 && where.Start.Line <= len(lines) {
		return err.WithDetail(fmt.Sprintf("%4d: %s", where.Start.Line, lines[where.Start.Line-1]))
	}
	return err
}
