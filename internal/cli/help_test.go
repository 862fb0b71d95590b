package cli

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"devbox/internal/ui"
)

func newApp() *cli.App {
	return (&command{Program: Program{UI: ui.New(os.Stdin, os.Stdout, os.Stderr)}}).app()
}

func fitsTerminal(t *testing.T, text string) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if len([]rune(line)) > 80 {
			t.Errorf("wider than 80 columns: %s", line)
		}
	}
}

func TestHelpFitsAndHasAnExampleThatParses(t *testing.T) {
	app := newApp()
	fitsTerminal(t, appHelp(app))
	invocation := regexp.MustCompile(`devbox ([^>)&]*)`)
	shellWord := regexp.MustCompile(`'[^']*'|\S+`)
	for _, topic := range topics("", app.Commands) {
		help := topic.help(app)
		fitsTerminal(t, help)
		for _, example := range topic.examples() {
			found := invocation.FindStringSubmatch(example)
			if found == nil || !strings.Contains(help, "\n  "+example+"\n") {
				t.Errorf("%s has no example:\n%s", topic.path, help)
				continue
			}
			line, err := parse(app, shellWord.FindAllString(found[1], -1))
			if err != nil || !strings.HasPrefix(strings.Join(line.path, " "), topic.path) {
				t.Errorf("%q is no example of %s: %v", example, topic.path, err)
			}
		}
	}
}

func TestManualPageTypesetsEveryCommand(t *testing.T) {
	app := newApp()
	groff := exec.CommandContext(t.Context(), "groff", "-man", "-Tascii", "-ww", "-P-cbou")
	var warnings strings.Builder
	groff.Stdin, groff.Stderr = strings.NewReader(manual(app, "1.0")), &warnings
	page, err := groff.Output()
	if err != nil || warnings.Len() > 0 {
		t.Fatalf("groff: %v\n%s", err, &warnings)
	}
	fitsTerminal(t, string(page))
	for _, topic := range topics("", app.Commands) {
		wanted := topic.examples()
		if len(topic.Subcommands) == 0 {
			wanted = append(wanted, topic.synopsis())
		}
		for _, text := range wanted {
			if !strings.Contains(string(page), text) {
				t.Errorf("the page lacks %q", text)
			}
		}
	}
}

func TestReferenceHasEveryCommandAndFlag(t *testing.T) {
	reference, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(string(reference), "\n")
	check := func(path, text string, flags []cli.Flag) {
		for _, flag := range flags {
			for _, name := range flag.Names() {
				if !regexp.MustCompile("`" + dashed(name) + "[` ]").MatchString(text) {
					t.Errorf("commands.md lacks %s %s", path, dashed(name))
				}
			}
		}
	}
	app := newApp()
	check("devbox", string(reference), app.Flags)
	for _, topic := range topics("", app.Commands) {
		row := slices.IndexFunc(lines, regexp.MustCompile("^\\| `"+topic.path+"[` ]").MatchString)
		if row < 0 {
			t.Errorf("commands.md has no row for %s", topic.path)
			continue
		}
		check(topic.path, lines[row], topic.Flags)
	}
}

func TestAFlagsValueIsNotACallForHelp(t *testing.T) {
	line, err := parse(newApp(), []string{"ssh", "web", "-c", "--help"})
	if err != nil || line.help || !slices.Equal(line.arguments, []string{"web"}) {
		t.Errorf("parsed as %+v, %v", line, err)
	}
}
