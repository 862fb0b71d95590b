package vagrantfile

import (
	"cmp"
	"slices"
	"strings"

	"devbox/internal/guest"
)

var installDocker = installer("docker",
	"apt-get install -qy docker.io apparmor && { command -v docker >/dev/null || apt-get install -qy docker-cli; }",
	"curl -fsSL https://get.docker.com | sh && systemctl enable --now docker")

// convertDocker makes a shell step that installs Docker or Podman, and builds, pulls and runs what the Vagrantfile names.
func (c *converter) convertDocker(m *machine, b *block, s *step) {
	b.label = "shell"
	tool, script := s.kind, installer("podman", "apt-get install -qy podman", "dnf install -y podman")
	if tool == "docker" {
		script = installDocker + "usermod -aG docker " + m.user + "\n"
	}
	// Vagrant gives each of these texts to the guest's shell.
	line := func(words ...string) {
		script += strings.Join(slices.DeleteFunc(append([]string{tool}, words...), func(word string) bool { return word == "" }), " ") + "\n"
	}
	for _, after := range s.takeCalls("post_install_provision") {
		if inline := (call{Args: after.Items}).settings().take("inline"); inline.isTrue() {
			script += "(\nset +e\n" + dedent(inline.Text) + ")\n"
		} else {
			s.set(after)
		}
	}
	images := s.take("images").texts()
	for _, pull := range s.takeCalls("pull_images") {
		images = append(images, pull.texts()...)
	}
	for _, image := range images {
		line("pull", image)
	}
	for _, build := range s.takeCalls("build_image") {
		one := call{Args: build.Items, At: build.at}
		line("build", one.settings().take("args").Text, one.arg(0).Text)
	}
	for _, run := range s.takeCalls("run") {
		one := call{Args: run.Items, At: run.at}
		options := one.settings()
		var name, detach, restart string
		if !options.take("auto_assign_name").isFalse() {
			plain := guest.Quote(strings.NewReplacer("/", "-", ":", "-").Replace(one.arg(0).word()))
			name = "--name " + plain
			line("rm -f", plain, ">/dev/null 2>&1 || true")
		}
		if !options.take("daemonize").isFalse() {
			detach = "-d"
		}
		arguments := options.take("args").Text
		if policy := cmp.Or(options.take("restart").Text, "always"); policy != "no" && !strings.Contains(arguments, "--rm") {
			restart = "--restart=" + policy
		}
		line("run", name, detach, restart, arguments, cmp.Or(options.take("image").Text, one.arg(0).Text), options.take("cmd").Text)
		b.note(options.rest("the container's ")...)
	}
	b.set("inline", c.script(script))
}

// convertCompose stands for the provisioner of vagrant-docker-compose.
func (c *converter) convertCompose(b *block, s *step) {
	b.label = "shell"
	script := installDocker + `compose() { if docker compose version >/dev/null 2>&1; then docker compose "$@"; else docker-compose "$@"; fi; }` + "\n" +
		"compose version >/dev/null 2>&1 || { apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy docker-compose; }\n"
	command := "compose"
	if name := s.take("project_name"); name.isTrue() {
		command += ` -p "` + name.Text + `"`
	}
	files := s.take("yml").texts()
	for _, file := range files {
		command += ` -f "` + file + `"`
	}
	if options := s.take("options"); options.isTrue() {
		command += " " + options.Text
	}
	up := cmp.Or(settingsOf(s.take("command_options").value, s.at).take("up").Text, "-d")
	if s.take("rebuild").isTrue() {
		up += " --build --force-recreate"
	}
	if len(files) > 0 {
		script += command + " up " + up + "\n"
	}
	b.set("inline", c.script(script))
	c.convertEnv(b, s.take("env"))
}
