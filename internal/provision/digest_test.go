package provision

import "testing"

// Machines hold these digests. If one changes, an upgrade runs that step again.
func TestDigestsAreFrozen(t *testing.T) {
	dir := files{"windows": "\ufeffecho é\r\necho b\r\n", "latin1": "echo \xe9\n"}.writeTo(t, t.TempDir())
	for _, test := range []struct{ kind, body, want string }{
		{"shell", `script = "windows"`, "50c9f46ccdbb7d6ef69750c6"},
		{"shell", `script = "latin1"`, "5a7184a243c023882087fbcc"},
		{"shell", `inline = file("windows")`, "cdb428ce99395a87180c93ad"},
		{"shell", "inline = [\"a\", \"b\"]\nargs = [1]\nenv = { A = 1 }", "6b756b0a3f69faca619dd89b"},
		{"file", "content = file(\"windows\")\ndestination = \"/a\"", "47a0569aa2b154bf6e82a5e5"},
		{"ansible", "playbook = \"windows\"\nextra_vars = { a = [1] }", "80a50ebc2d22e1e11f76015d"},
	} {
		if got, err := Digest(valid(t, dir, test.kind, test.body)); err != nil || got != test.want {
			t.Errorf("%s: got %s (%v), want %s", test.body, got, err, test.want)
		}
	}
}

func TestABareCarriageReturnHasItsReleasedDigestToo(t *testing.T) {
	if got := ReleasedDigest(valid(t, t.TempDir(), "shell", `inline = "tr -d '\r'"`)); got != "9948773711d5b6f2d5a0658c" {
		t.Errorf("got %s", got)
	}
}
