package ops

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"devbox/internal/box"
	"devbox/internal/devfile"
	"devbox/internal/egress"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// This file turns a declared machine into one that can run beside it, and beside any number of its kind.

const (
	// boxMachine names the machine of a run that has no Devfile.
	boxMachine = "run"
	// projectFolder is where a run puts the project's files, in a machine that declares no folder.
	projectFolder = "/project"
)

// openBox is Open for a Devfile that is in no file, and has one machine of that box.
func openBox(h *workspace.Host, dir, source string) (*workspace.Project, error) {
	if err := h.Boxes.Check(box.Ref{Source: source, Dir: dir}); err != nil {
		return nil, err
	}
	file := hclwrite.NewEmptyFile()
	file.Body().AppendNewBlock("machine", []string{boxMachine}).Body().SetAttributeValue("box", cty.StringVal(source))
	p, err := h.OpenAs(dir, nil, workspace.OpenOptions{Text: file.Bytes()})
	if err != nil {
		return nil, err
	}
	return p, p.Faults
}

// makeThrowAway changes the project as it was read, and leaves it only what concerns this machine alone.
func makeThrowAway(p *workspace.Project, m *devfile.Machine, options RunOptions) error {
	if !m.SSH.Enabled {
		return ui.Errorf("SSH is disabled for it, so it can run no command")
	}
	if options.Box != "" {
		if err := replaceBox(p, m, options); err != nil {
			return err
		}
	}
	if err := fenceRun(p, m, options); err != nil {
		return err
	}
	m.CPUs, m.Memory = cmp.Or(options.CPUs, m.CPUs), cmp.Or(options.Memory, m.Memory)
	p.File.Networks, p.File.Provisioners, p.File.Exports = nil, nil, nil

	// Its addresses are the real machine's. Where the way in leads through a nic, DHCP gives it another.
	if p.Choices[m.Name].Kind.Can.ReachWithoutNICs {
		m.NICs = nil
	}
	for i := range m.NICs {
		m.NICs[i].IP, m.NICs[i].MAC = netip.Addr{}, ""
	}
	for i := range m.Ports {
		m.Ports[i].Host = 0
	}
	// Each folder is a copy, so that nothing in the guest can change the host's files.
	for i := range m.Folders {
		m.Folders[i].TwoWay, m.Folders[i].Mount = false, false
	}
	m.AutoPorts = false
	if len(m.Folders) == 0 {
		m.Folders = []devfile.Folder{wholeFolder(p, m.Name)}
	}
	m.SSH.Workdir = cmp.Or(m.SSH.Workdir, folderHolding(m.Folders, options.Here).Guest)
	return nil
}

// fenceRun keeps a box that the command line names away from this computer, unless a flag or the Devfile says otherwise.
func fenceRun(p *workspace.Project, m *devfile.Machine, options RunOptions) error {
	kind, asked := p.Choices[m.Name].Kind, options.Offline || len(options.Allow) > 0
	switch {
	case asked && !kind.Can.Fence:
		return ui.Errorf("devbox cannot enforce a fence on %s", kind.Name).WithHint("leave out --allow and --offline, or run it on libvirt.")
	case options.Offline:
		m.Egress = &devfile.Egress{}
	case asked:
		m.Egress = m.Egress.With(options.Allow...)
	case options.Box != "" && m.Egress == nil && kind.Can.Fence:
		m.Egress = m.Egress.With(egress.AllButThisComputer)
	}
	if m.Egress != nil && m.SSH.ForwardAgent {
		p.UI.Task(m.Name).Warnf("your SSH agent is not forwarded, since that would lead around the fence")
		m.SSH.ForwardAgent = false
	}
	return nil
}

// canWaitForSteps reports whether the project's files, in a machine that declares no folder, may come after its steps.
// Then it has the real machine's checkpoints.
func canWaitForSteps(p *workspace.Project, m *devfile.Machine) bool {
	if !m.Cache || m.Folders[0].Block != nil {
		return false
	}
	steps := stepsOf(p, m.Provisioners, ownSteps, newForecast(p, nil, []string{m.Name}, false).scope(nil).For(m))
	return !slices.ContainsFunc(steps, func(s step) bool { return s.Key == "" || s.watcher.Mentions(projectFolder) })
}

// folderHolding returns the first folder that has a host's path in it, or else the first of all.
func folderHolding(folders []devfile.Folder, path string) devfile.Folder {
	at := slices.IndexFunc(folders, func(f devfile.Folder) bool {
		host, _ := filepath.EvalSymlinks(f.Host)
		_, inside := below(host, path)
		return inside
	})
	return folders[max(at, 0)]
}

func replaceBox(p *workspace.Project, m *devfile.Machine, options RunOptions) error {
	if !p.Choices[m.Name].Options.NeedsBox() {
		return ui.Errorf("it is made from a template, so it takes no --box")
	}
	m.Box, m.BoxChecksum = options.Box, ""
	// A path on the command line starts where the user is, and one in the Devfile beside that.
	if file := filepath.Join(options.Here, m.Box); options.Here != p.File.Dir && isFile(file) {
		m.Box = file
	}
	p.LockFile = func() (*box.LockFile, error) { return nil, nil } // it pins the Devfile's boxes
	return p.Boxes.Check(p.BoxRef(m))
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// wholeFolder is the project's files, less what git ignores. Git's own folder stays too: in CI it holds a token.
func wholeFolder(p *workspace.Project, name string) devfile.Folder {
	f := devfile.Folder{Host: p.File.Dir, Guest: projectFolder, GitIgnore: true, Exclude: []string{"**/.git"}}
	if holdsEverything(f.Host) {
		p.UI.Task(name).Warnf("%s is not a project's folder, so it is not copied, and %s starts empty", f.Host, f.Guest)
		f.GitIgnore, f.Exclude = false, []string{"*"}
	}
	return f
}

// holdsEverything is true of / and the home folder, unless that is a project, as a CI job's may be.
func holdsEverything(dir string) bool {
	for _, sign := range []string{".git", devfile.Name} {
		if _, err := os.Lstat(filepath.Join(dir, sign)); err == nil {
			return false
		}
	}
	home, _ := filepath.EvalSymlinks(os.Getenv("HOME"))
	return dir == "/" || dir == home
}
