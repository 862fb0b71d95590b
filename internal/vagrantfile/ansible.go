package vagrantfile

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/lazy"
)

var (
	localPlay = lazy.Regexp(`(?m)^[\s-]*hosts:\s*["']?(localhost|127\.0\.0\.1)\b`)
	localHost = lazy.Regexp(`\b(localhost|127\.0\.0\.1)\b`)
)

func (c *converter) convertAnsible(m *machine, b *block, s *step) {
	if s.kind == "ansible_local" {
		c.moveToHost(m, b, s)
	}
	playbook := s.take("playbook")
	if playbook.Text == "" {
		b.omit(s, "an Ansible step with no playbook")
		return
	}
	c.setPath(b, "playbook", playbook)
	if inventory := s.take("inventory_path"); inventory.Text != "" {
		b.set("inventory", c.quoteAll([]string{c.portable(inventory.Text)}))
	} else {
		// Vagrant too uses these only for the inventory that it writes.
		c.convertGroups(b, s.take("groups"))
		c.convertHostVars(b, s.take("host_vars"))
	}
	if limit := s.take("limit"); limit.Text != "" || len(limit.Items) > 0 {
		if pattern := c.renamed(strings.Join(limit.texts(), ",")); pattern != m.label {
			b.set("limit", c.quote(pattern))
		}
	}
	for _, name := range [][2]string{{"galaxy_role_file", "galaxy_file"}, {"vault_password_file"}, {"config_file"}} {
		if file := s.take(name[0]); c.exists(file.Text) {
			b.set(cmp.Or(name[1], name[0]), c.quote(c.portable(file.Text)))
		} else if file.isTrue() {
			b.notef(file.at, "left out: %s, which does not exist", file)
		}
	}
	if roles := s.take("galaxy_roles_path"); b.get("galaxy_file") != "" {
		// Vagrant installs them beside the playbook, where plays may name their files.
		b.set("galaxy_roles_path", c.quote(c.portable(cmp.Or(roles.Text, path.Join(path.Dir(playbook.Text), "roles")))))
	}
	for _, name := range []string{"tags", "skip_tags"} {
		b.set(name, c.quoteAll(strings.FieldsFunc(strings.Join(s.take(name).texts(), ","), func(r rune) bool { return r == ',' })))
	}
	if s.take("become", "sudo").isTrue() {
		b.set("become", "true")
	}
	if verbose := s.take("verbose"); verbose.isTrue() && verbose.Text != "" {
		b.set("verbose", strconv.Itoa(min(4, max(1, strings.Count(verbose.word(), "v")))))
	}
	b.set("args", c.quoteAll(slices.Concat(c.convertExtraVars(b, s.take("extra_vars")), ansibleArguments(s))))
	s.takeUsual("compatibility_mode", "host_key_checking", "force_remote_user=true", "playbook_command=ansible-playbook")
}

func ansibleArguments(s *step) []string {
	var words []string
	for _, flag := range [][]string{{"--become-user=", "become_user", "sudo_user"}, {"--start-at-task=", "start_at_task"}} {
		if given := s.take(flag[1:]...); given.Text != "" {
			words = append(words, flag[0]+given.Text)
		}
	}
	for _, flag := range [][]string{{"--ask-become-pass", "ask_become_pass", "ask_sudo_pass"}, {"--ask-vault-pass", "ask_vault_pass"}} {
		if s.take(flag[1:]...).isTrue() {
			words = append(words, flag[0])
		}
	}
	for _, raw := range s.take("raw_arguments").texts() {
		if s.kind == "ansible_local" {
			words = append(words, splitWords(raw)...) // they went through the guest's shell
		} else {
			words = append(words, raw)
		}
	}
	return words
}

// vagrantsLogin reports whether a variable names a key of Vagrant's, which would shut Ansible out.
func vagrantsLogin(v value) bool {
	return strings.HasSuffix(v.Key, "private_key_file") && strings.Contains(v.Text, ".vagrant")
}

// convertExtraVars returns the arguments for variables that are in a file.
func (c *converter) convertExtraVars(b *block, vars setting) []string {
	if vars.Kind == kindString && vars.Text != "" {
		return []string{"--extra-vars=@" + c.portable(strings.TrimPrefix(vars.Text, "@"))}
	}
	b.set("extra_vars", c.variablesOf(b, vars.Items, vars.at))
	return nil
}

// variablesOf writes Ansible variables, or nothing if there are none.
func (c *converter) variablesOf(b *block, items []value, at Place) string {
	kept := slices.DeleteFunc(slices.Clone(items), vagrantsLogin)
	if len(kept) < len(items) {
		b.notef(at, "left out: the variable that names Vagrant's key, since devbox gives Ansible each machine's own")
	}
	if len(kept) == 0 {
		return ""
	}
	return c.expression(value{Kind: kindMap, Items: kept})
}

// moveToHost rewrites the settings of ansible_local, whose paths and "localhost" are the guest's.
func (c *converter) moveToHost(m *machine, b *block, s *step) {
	b.notef(s.at, "ansible_local became Ansible from your computer; check its lookups, and tasks delegated to localhost")
	base := cmp.Or(s.take("provisioning_path").Text, projectShare)
	texts := map[string]string{}
	for _, name := range []string{"playbook", "inventory_path", "galaxy_role_file", "vault_password_file", "config_file", "extra_vars"} {
		file := s.take(name)
		if file.Kind == kindString {
			given := strings.TrimPrefix(file.Text, "@")
			inGuest := given
			if !path.IsAbs(given) {
				inGuest = path.Join(base, given)
			}
			file.Text = cmp.Or(c.onHost(m, inGuest), given)
			texts[name] = readText(c.absolute(file.Text))
		}
		s.set(file)
	}
	if inventory := texts["inventory_path"]; localHost().MatchString(inventory) {
		b.notef(s.take("inventory_path").at, "left out: the inventory, whose localhost would now be your computer")
	}
	if limit := s.take("limit"); !localHost().MatchString(limit.Text) {
		s.set(limit)
	}
	if localPlay().MatchString(texts["playbook"]) {
		b.notef(s.at, "the playbook's plays on localhost are skipped; change them to `hosts: all`")
	}
	// A local connection meant the guest. Left as it is, it would change the user's computer.
	if vars := s.take("extra_vars"); vars.Kind != kindString {
		vars.Items = slices.DeleteFunc(slices.Clone(vars.Items), func(v value) bool { return v.Key == "ansible_connection" })
		vars.Items = append(vars.Items, value{Kind: kindString, Key: "ansible_connection", Text: "ssh"})
		s.set(setting{value: value{Kind: kindMap, Items: vars.Items}, name: "extra_vars", at: s.at})
	} else {
		s.set(vars)
		raw := append(s.take("raw_arguments").list(), value{Kind: kindString, Text: "--extra-vars=ansible_connection=ssh"})
		s.set(setting{value: value{Kind: kindList, Items: raw}, name: "raw_arguments", at: s.at})
	}
	if roles := s.take("galaxy_roles_path"); !path.IsAbs(roles.word()) {
		s.set(roles) // another folder of the guest's, such as /etc/ansible/roles, means nothing here
	}
	s.takeUsual("galaxy_command", "install", "install_mode", "pip_install_cmd", "pip_args", "tmp_path")
}

var hostInPattern = lazy.Regexp(`[^\s,:&!]+`)

// renamed gives a host pattern the machines' names in devbox.
func (c *converter) renamed(pattern string) string {
	return hostInPattern().ReplaceAllStringFunc(pattern, func(name string) string {
		if m := c.machine(name); m != nil {
			return m.label
		}
		return name
	})
}

// moveAnsibleToTheEnd makes top-level steps of the plays on all machines that end the last machine's steps.
func (c *converter) moveAnsibleToTheEnd() {
	started := c.started()
	if len(started) < 2 {
		return
	}
	last := started[len(started)-1]
	for _, b := range slices.Backward(last.children("provision")) {
		if !runsAtUp(b) {
			continue
		}
		if b.label != "ansible" || b.get("limit") != `"all"` || slices.ContainsFunc(started[0].blocks, b.equal) {
			break
		}
		last.remove(b)
		c.last.blocks = slices.Insert(c.last.blocks, 0, b)
	}
}
