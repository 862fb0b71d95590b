package devfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDotenv(t *testing.T) {
	const clean = "# settings\nexport A=one # first\nB='t$o #2'\n\nC = \"${A}\\n3\"\nD=\n"
	const want = `{"A":"one","B":"t$o #2","C":"one\n3","D":""}`
	for text, want := range map[string]string{
		clean: want, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"): want, strings.TrimSpace(clean): want,
		"": "{}", "missing": "{}",
		"A=1\nhunter two\n": ".env: line 2 is not NAME=VALUE", "A=\"hunter\nB=2\n": "no closing quote",
	} {
		dir := t.TempDir()
		if text != "missing" {
			if err := os.WriteFile(filepath.Join(dir, ".env"), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		f := Load(dir, Options{Providers: []string{"libvirt"}, Text: []byte(`machine "m" { vars = { all = dotenv(".env") } }`)})
		got := fmt.Sprint(f.Err())
		if f.Err() == nil {
			got = string(f.Machines[0].Vars["all"])
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter") {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}
