package guest

import (
	"os/exec"
	"strings"
	"testing"
)

func TestSetClockTrustsOnlyAHardwareClockThatAgrees(t *testing.T) {
	for _, c := range []struct{ name, hardware, want string }{
		{"the script took five seconds to arrive", "now=10005", "@10005"},
		{"the hardware clock stood still too", "now=9000", "@10000"},
		{"it keeps local time", "now=13600", "@10000"},
		{"there is none", "false", "@10000"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScript("clock").line("hardware_time() { "+c.hardware+"; }").line(`date() { echo "$3" >&2; }`).call("set_clock", "10000")
			out, err := exec.Command("sh", "-c", s.String()).CombinedOutput()
			if got := strings.TrimSpace(string(out)); err != nil || got != c.want {
				t.Fatalf("the clock was set to %q (%v), want %s", got, err, c.want)
			}
		})
	}
}
