package main

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

//go:embed lab/site.yml
var labPlaybook string

const (
	// packagePort is where the guests find scripts/packages' repository, at the host's address on their network.
	packagePort = 8142
	labAnswer   = "hello from the database"
	// Both tools' Ansible gets the same settings.
	labSettings = "[ssh_connection]\npipelining = True\n"
)

func repositoryOn(subnet string) string { return fmt.Sprintf("http://%s.1:%d/", subnet, packagePort) }

const sharedSources = `folder "/project" { host = "src" }`

func devboxLab(cache bool, folder string) string {
	machines := strings.Replace(devboxCluster(3), "  count ", fmt.Sprintf("  cache = %t\n  %s\n  count ", cache, folder), 1)
	return machines + fmt.Sprintf(`
provision "ansible" {
  playbook   = "site.yml"
  extra_vars = { subnet = %q, repository = %q }
}`, devboxSubnet, repositoryOn(devboxSubnet))
}

// vagrantLab runs the playbook once for all, from its last machine, as Vagrant's manual advises.
var vagrantLab = vagrantCluster + fmt.Sprintf(`
  config.vm.define "node-3" do |node|
    node.vm.provision :ansible do |ansible|
      ansible.playbook = "site.yml"
      ansible.limit = "all"
      ansible.compatibility_mode = "2.0"
      ansible.extra_vars = { subnet: %q, repository: %q }
    end
  end`, vagrantSubnet, repositoryOn(vagrantSubnet))

func atMost(times float64) goal {
	return goal{fmt.Sprintf("at most %g times slower", times), func(ours, theirs float64) bool { return ours <= times*theirs }}
}

var twoMinutes = goal{"at least two minutes, to be a real lab", func(ours, _ float64) bool { return ours >= 120 }}

// labTimings are devbox's.
type labTimings struct{ first, noted, uncached, rebuilt, shared, bare *series }

// cache compares devbox with itself, and keeps its figure for the next section.
func (b *bench) cache() []row {
	l := b.measureLab(true)
	return []row{
		{step: "The first `up` of the lab with a shared folder and the cache off, until its service answers", ours: l.uncached, goal: twoMinutes},
		{"The same with the cache on", l.first, "off", l.uncached, atMost(1.15)},
		{"The same less the saving, which leaves the noting of reads", l.noted, "off", l.uncached, atMost(1.05)},
		{"That lab, rebuilt after an edit that no step has read", l.shared, "the lab with no folder", l.rebuilt, goal{}},
		{"The provisioned lab, rebuilt after such an edit", l.rebuilt, "three bare machines, rebuilt", l.bare, atMost(1.5)},
	}
}

// lab boots Vagrant's three machines once for both rows, since that takes minutes.
func (b *bench) lab() []row {
	if b.rebuiltLab == nil {
		b.measureLab(false)
	}
	bare := timings("devbox up, three machines")
	boot, logins := timings("vagrant up, three machines"), timings("vagrant ssh, three machines")
	provision, destroy := timings("vagrant provision, the lab"), timings("vagrant destroy, the lab")
	b.withPackages(func() {
		for range b.runs {
			b.raise(3, bare)
			project, err := b.vagrant(vagrantLab)
			if boot.failed || !b.ok("Vagrant's project", err) || !b.ok("the playbook", project.addPlaybook()) {
				continue
			}
			// In two commands, since `up` boots in parallel and the playbook must wait for all three.
			if b.time(boot, func() error { return project.runPrepared("up", "--no-provision") }) {
				b.time(logins, project.findAddresses(3, vagrantSubnet))
				b.time(provision, inOrder(project.step("provision"), b.awaitLab(vagrantSubnet)))
			}
			b.time(destroy, project.destroy)
		}
	})
	b.vagrantsLab = sum(boot, provision)
	again := sum(destroy, b.vagrantsLab)
	return []row{
		{"Three new machines with fixed addresses, until all answer", bare, "Vagrant", sum(boot, logins), timesFaster(30)},
		{"The provisioned lab, rebuilt after an edit that no step has read, until its service answers", b.rebuiltLab, "Vagrant's `destroy` and `up`", again, timesFaster(50)},
	}
}

// measureLab times the cached lab, and with compare also the uncached and the bare one.
func (b *bench) measureLab(compare bool) labTimings {
	l := labTimings{
		timings("devbox up, cache on"), timings("devbox up, less the saving"), timings("devbox up, cache off"),
		timings("devbox rebuild, the lab"), timings("devbox rebuild, with a folder"), timings("devbox rebuild, bare"),
	}
	b.rebuiltLab = l.rebuilt
	// Each project clears its checkpoints, or the next would have them.
	in := func(body string, measure func(tool)) {
		if project, err := b.usedDevbox(body); b.ok("devbox's project", err) && b.ok("the playbook", project.addPlaybook()) {
			measure(project)
			b.clear(project)
			b.ok("cache clear", project.run("cache", "clear"))
		}
	}
	answers := b.awaitLab(devboxSubnet)
	rebuild := func(project tool, s *series) {
		for i, ok := 0, true; ok && i < quickRepeats; i++ {
			ok = b.ok("an edit", project.addSources(1, fmt.Sprint(i))) && b.time(s, inOrder(project.rebuildFromCache, answers))
		}
	}
	b.withPackages(func() {
		for range b.runs {
			in(devboxLab(true, ""), func(project tool) {
				if b.ok("devbox up", inOrder(project.upPrepared, answers)()) {
					rebuild(project, l.rebuilt)
				}
			})
			if !compare {
				continue
			}
			in(devboxLab(true, sharedSources), func(project tool) {
				var saving float64
				if b.time(l.first, inOrder(func() (err error) { saving, err = project.upAndSave(); return err }, answers)) {
					b.record(l.noted, l.first.samples[len(l.first.samples)-1]-saving, nil)
					rebuild(project, l.shared)
				}
			})
			in(devboxCluster(3), func(project tool) {
				ok := b.ok("devbox up", project.upPrepared())
				for i := 0; ok && i < quickRepeats; i++ {
					ok = b.time(l.bare, func() error { return project.runPrepared("rebuild", "-f") })
				}
			})
			in(devboxLab(false, sharedSources), func(project tool) { b.time(l.uncached, inOrder(project.upPrepared, answers)) })
		}
	})
	return l
}

func (t tool) addPlaybook() error {
	if err := os.WriteFile(filepath.Join(t.dir, "ansible.cfg"), []byte(labSettings), 0o644); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(filepath.Join(t.dir, "site.yml"), []byte(labPlaybook), 0o644), t.addSources(200, "first"))
}

func (t tool) addSources(count int, text string) (err error) {
	for i := range count {
		dir := filepath.Join(t.dir, "src", fmt.Sprint(i/10))
		err = errors.Join(err, os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte(text), 0o644))
	}
	return err
}

var savingLine = regexp.MustCompile(`checkpoint saved: .* ([\d.]+)s`)

// upAndSave returns the seconds that went into saving checkpoints.
func (t tool) upAndSave() (saving float64, err error) {
	p, err := t.finish("up")
	if err != nil {
		return 0, err
	}
	for _, match := range savingLine.FindAllStringSubmatch(p.output(), -1) {
		seconds, _ := strconv.ParseFloat(match[1], 64)
		saving += seconds
	}
	if saving == 0 || strings.Contains(p.output(), "note:") {
		err = p.blame(errors.New("the reads were not noted and saved, so this is not the step to be measured"))
	}
	return saving, err
}

// rebuildFromCache fails unless all three machines are restored with their memory, and nothing runs.
func (t tool) rebuildFromCache() error {
	p, err := t.finish("rebuild", "-f")
	if err != nil {
		return err
	}
	said := p.output()
	if strings.Count(said, "restored checkpoint") != 3 || strings.Contains(said, "provisioning:") || strings.Contains(said, "disk alone") {
		return p.blame(errors.New("the lab was not restored, so this is not the step to be measured"))
	}
	return nil
}

// withPackages serves the repository meanwhile. The lab's network leads nowhere else.
func (b *bench) withPackages(work func()) {
	repository := filepath.Join(b.images, "packages-bench")
	if _, err := os.Stat(filepath.Join(repository, "Packages")); !b.ok("the lab's packages (scripts/packages makes them)", err) {
		return
	}
	listener, err := net.Listen("tcp4", fmt.Sprint(":", packagePort))
	if !b.ok("serving the lab's packages", err) {
		return
	}
	server := &http.Server{Handler: http.FileServer(http.Dir(repository)), ReadHeaderTimeout: time.Minute}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()
	work()
}

// awaitLab asks the proxy, whose answer takes all three machines.
func (b *bench) awaitLab(subnet string) func() error {
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	return func() error {
		return b.retry(time.Minute, 20*time.Millisecond, func() error {
			response, err := client.Get("http://" + subnet + ".11/")
			if err != nil {
				return err
			}
			defer response.Body.Close()
			text, err := io.ReadAll(response.Body)
			if err == nil && string(text) != labAnswer {
				err = fmt.Errorf("the lab answers %s: %q", response.Status, text)
			}
			return err
		})
	}
}
