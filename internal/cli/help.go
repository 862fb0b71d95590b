package cli

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"
)

// devbox writes its own help and manual page: urfave/cli's have no place for
// examples, and leave the global flags out of a command's help.

const selectorNote = "MACHINE is a name, a group or a glob."

// topic is a command that help can describe.
type topic struct {
	*cli.Command
	path string // as typed after "devbox"
}

// topics lists the commands under a path that are not hidden, each followed by its subcommands.
func topics(path string, commands []*cli.Command) (all []topic) {
	for _, command := range commands {
		if !command.Hidden {
			t := topic{command, strings.TrimSpace(path + " " + command.Name)}
			all = append(append(all, t), topics(t.path, command.Subcommands)...)
		}
	}
	return all
}

func (t topic) synopsis() string {
	words := []string{"devbox", t.path}
	if len(t.Subcommands) > 0 {
		words = append(words, "COMMAND")
	}
	if len(t.Flags) > 0 {
		words = append(words, "[FLAGS]")
	}
	return strings.TrimSpace(strings.Join(append(words, t.ArgsUsage), " "))
}

// examples are kept in the Description, one to a line.
func (t topic) examples() []string { return strings.Split(t.Description, "\n") }

func sentence(summary string) string { return strings.ToUpper(summary[:1]) + summary[1:] + "." }

// describeFlag returns a flag as it is typed, and what it does. Backquotes in its usage mark the name of its value.
func describeFlag(flag cli.Flag) (typed, does string) {
	var spellings []string
	for _, name := range flag.Names() {
		spellings = append([]string{dashed(name)}, spellings...)
	}
	typed = strings.Join(spellings, ", ")
	if documented, ok := flag.(cli.DocGenerationFlag); ok {
		does = documented.GetUsage()
	}
	if parts := strings.Split(does, "`"); len(parts) == 3 {
		typed += " " + parts[1]
	}
	return typed, strings.ReplaceAll(does, "`", "")
}

// helpPage is a text made of titled lists.
type helpPage struct{ strings.Builder }

// list aligns its rows at their tabs. With no rows it writes nothing.
func (h *helpPage) list(title string, rows []string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(h, "\n%s:\n", title)
	columns := tabwriter.NewWriter(h, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintf(columns, "  %s\n", row)
	}
	_ = columns.Flush()
}

func flagRows(flags []cli.Flag) (rows []string) {
	for _, flag := range flags {
		typed, does := describeFlag(flag)
		rows = append(rows, typed+"\t"+does)
	}
	return rows
}

// appHelp lists the commands by family.
func appHelp(app *cli.App) string {
	var h helpPage
	fmt.Fprintf(&h, "%s\n\nUsage: %s\n", sentence(app.Usage), app.UsageText)
	var families []string
	rows := map[string][]string{}
	for _, command := range app.VisibleCommands() {
		if rows[command.Category] == nil {
			families = append(families, command.Category)
		}
		rows[command.Category] = append(rows[command.Category], fmt.Sprintf("%-10s\t%s", command.Name, command.Usage))
	}
	for _, family := range families {
		h.list(family, rows[family])
	}
	h.list("Global flags", flagRows(app.Flags))
	fmt.Fprintf(&h, "\n%s\n", app.Description)
	return h.String()
}

func (t topic) help(app *cli.App) string {
	var h helpPage
	if t.Usage != "" {
		fmt.Fprintf(&h, "%s\n\n", sentence(t.Usage))
	}
	fmt.Fprintf(&h, "Usage: %s\n", t.synopsis())
	if strings.Contains(t.ArgsUsage, "MACHINE") {
		fmt.Fprintf(&h, "\n%s\n", selectorNote)
	}
	var rows []string
	for _, sub := range t.Subcommands {
		rows = append(rows, sub.Name+"\t"+sub.Usage)
	}
	h.list("Commands", rows)
	h.list("Flags", flagRows(t.Flags))
	h.list("Global flags", flagRows(app.Flags))
	h.list("Examples", t.examples())
	return h.String()
}

// roff keeps a text from being read as requests or typeset as prose.
var roff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", "", "\n", "\n\\&").Replace

// manual is the page devbox(1).
func manual(app *cli.App, version string) string {
	var page strings.Builder
	flags := func(flags []cli.Flag) {
		for _, flag := range flags {
			typed, does := describeFlag(flag)
			fmt.Fprintf(&page, ".TP\n.B %s\n%s\n", roff(typed), roff(does))
		}
	}
	fmt.Fprintf(&page, ".TH DEVBOX 1 \"\" \"devbox %s\"\n.nh\n.ad l\n.SH NAME\ndevbox \\- %s\n.SH SYNOPSIS\n%s\n.SH DESCRIPTION\n%s\n.SH GLOBAL FLAGS\n",
		roff(version), roff(app.Usage), roff(app.UsageText), roff(app.Description))
	flags(app.Flags)
	page.WriteString(".SH COMMANDS\n")
	for _, t := range topics("", app.Commands) {
		if len(t.Subcommands) == 0 {
			fmt.Fprintf(&page, ".SS %s\n%s\n", roff(t.synopsis()), roff(sentence(t.Usage)))
			flags(t.Flags)
			fmt.Fprintf(&page, ".PP\n.EX\n$ %s\n.EE\n", roff(strings.Join(t.examples(), "\n$ ")))
		}
	}
	page.WriteString(manualEnd)
	return page.String()
}

const manualEnd = `.SH EXIT STATUS
0 done, 1 failed, 2 bad usage or Devfile, 130 interrupted.
.B devbox ssh
passes on the status of the command, and gives 255 when it cannot connect.
.SH ENVIRONMENT
.TP
.B DEVBOX_HOME
holds all of devbox's own data, in place of the XDG folders
.TP
.BI DEVBOX_VAR_ name
sets a Devfile variable
.TP
.B LIBVIRT_DEFAULT_URI
is the libvirt connection, if the Devfile names none
.TP
.B NO_COLOR
switches colour off
.SH FILES
.TP
.I Devfile.hcl
describes the machines; it is found in the current folder or the nearest parent
.TP
.I Devfile.local.hcl
holds your own overrides
.TP
.I Devfile.lock.hcl
pins the downloaded boxes
`
