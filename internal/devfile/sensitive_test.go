package devfile

import (
	"strings"
	"testing"
)

// Nothing here has a secret's name, so only `sensitive` hides it.
const sensitiveVariables = `
variable "word" {
  sensitive = true
  default   = "hunter2"
}
variable "pin" {
  sensitive = true
  default   = 73
}
variable "map" {
  sensitive = true
  default   = { hunter2 = ["hunter2"] }
}
locals {
  loud  = upper(var.word)
  mixed = { open = ["a"], closed = var.word }
}
`

func TestSensitiveValuesStayOutOfFaults(t *testing.T) {
	for _, body := range []string{
		`memory = var.word`, `memory = local.loud`, `memory = "x${var.pin}"`, `hostname = "_${strrev(var.word)}"`,
		`cpus = tonumber(local.loud)`, `box = file(local.loud)`, `box = env(upper(local.mixed.closed))`,
		`box = cidrhost(local.loud, 1)`, `box = var.map.none`, `box = { a = 1 }[local.loud]`,
		`box = templatestring("$${tonumber(w)}", { w = local.loud })`, `vars = { for k in [1, 2] : local.loud => k }`,
		`arch = var.word`, `groups = ["! ${local.loud}"]`, `depends_on = [local.loud]`, `cloud_init = "!!int ${local.loud}: ["`,
		`cloud_init = "runcmd: *${local.loud}"`, `ssh { private_key = local.loud }`,
		`provision "shell" { inline = tonumber("${self.name}${local.loud}") }`,
		`name = var.word`, `for_each = var.map`, `for_each = [var.word]`, `provision "shell" { name = var.word }`,
		"for_each = { a = var.word }\nmemory = upper(each.value)",
		"dynamic \"disk\" {\nfor_each = var.map\nlabels = [disk.key]\ncontent { size = 1 }\n}",
		"dynamic \"disk\" {\nfor_each = var.map\nlabels = [\"a\"]\ncontent { size = upper(disk.value[0]) }\n}",
	} {
		dir := files{Name: sensitiveVariables + "machine \"a\" {\n" + body + "\n}"}.write(t)
		_, err := validate(dir, nil)
		report := strings.ToLower(strings.ReplaceAll(printed(err), dir, "")) // whose name has random digits
		for _, leak := range []string{"hunter2", "2retnuh", "73", "panic"} {
			if err == nil || strings.Contains(report, leak) {
				t.Errorf("%s: want a fault without %s, got:\n%s", body, leak, report)
			}
		}
	}
}

func TestSensitiveDefaultsStayOutOfSourceLines(t *testing.T) {
	const declared = "variable \"v\" {\nsensitive = true\ntype = map(number)\n"
	for _, project := range []files{
		{Name: declared + "default = \"hunter2\"\n}"},
		{Name: declared + "default = { hunter2 = \"a\" }\n}"},
		{Name: declared + "fallback = \"hunter2\"\n}"},
		{Name: declared + "default = hunter2\n}"},
		{Name: "variable \"v\" {\ndefault = \"hunter2\nsensitive = true\n}"},
		{Name: declared + "}", LocalName: `variable "v" { default = "hunter2" }`},
		{Name: declared + "}", LocalName: `variable "v" { default = "hunter2 }`},
	} {
		if _, err := validate(project.write(t), nil); err == nil || strings.Contains(printed(err), "hunter2") {
			t.Errorf("%v: want a fault without the value, got:\n%s", project, printed(err))
		}
	}
}

func TestSensitiveValuesWorkAndAreNotShown(t *testing.T) {
	f := load(t, sensitiveVariables+`
network "lab" { domain = "${var.word}.test" }
machine "m" {
  for_each = local.mixed.open
  box      = "debian/13"
  hostname = "h-${local.loud}"
  cpus     = var.pin
  vars     = { all = var.map, text = join("-", [for w in var.map.hunter2 : format("%s", w)]) }
  ssh { user = var.word }
  port "a" { guest = var.pin }
  port "b" { guest = 80 }
}
machine "other" { cpus = 1 }`)
	m := f.Machine("m-a")
	equal(t, "values", []any{m.Hostname, m.CPUs, asJSON(m.Vars)}, []any{"h-HUNTER2", 73, `{"all":{"hunter2":["hunter2"]},"text":"hunter2"}`})
	for name, want := range map[string]string{
		"hostname": "(sensitive)", "cpus": "(sensitive)", "ssh.user": "(sensitive)", "port a": "(sensitive)",
		"nic lab": "(sensitive)", "port b": "old", "box": "old",
	} {
		equal(t, name, m.Shown(name, "old"), want)
	}
	equal(t, "another machine's", f.Machine("other").Shown("cpus", "1"), "1")
	equal(t, "a line", f.Hide("h-HUNTER2 has hunter2, of debian/13"), "… has …, of debian/13")
}
