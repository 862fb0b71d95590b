package folder

import "testing"

func TestFillCopiesWhatASyncWould(t *testing.T) {
	for name, c := range map[string]struct {
		host, guest string
		runs        int32
	}{
		"an empty folder":    {"chmod u+w locked", "true", 1},
		"no folder":          {"chmod u+w locked", `cd ..; rmdir "$1"`, 2},
		"a folder in use":    {"chmod u+w locked", "mkdir empty", 2},
		"a read-only folder": {"true", "true", 1},
	} {
		t.Run(name, func(t *testing.T) {
			onEachGuest(t, func(t *testing.T, r *rig) {
				r.onHost(variedTree + "; touch left-out; " + c.host)
				files := 7 + r.writeAwkward("one")
				r.Exclude = []string{"left-out"}
				r.inGuest(c.guest)
				r.runs.Store(0)
				result, err := r.Fill(t.Context(), r)
				if must(t, err); result.Copied != files || r.runs.Load() != c.runs {
					t.Errorf("got %+v in %d runs", result, r.runs.Load())
				}
				r.onHost("rm left-out")
				r.wantMirror()
			})
		})
	}
}
