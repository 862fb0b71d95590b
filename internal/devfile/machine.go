package devfile

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/zclconf/go-cty/cty"

	"devbox/internal/cloudinit"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Machine is one declared machine. A size of zero was left unset.
type Machine struct {
	Name     string
	Provider string

	Box, BoxChecksum string
	Arch, Firmware   string
	CPUs             int
	Memory, DiskSize int64
	Hostname         string
	Aliases          []string // more names, in the guests' /etc/hosts
	CloudInit        cloudinit.UserConfig
	SSH              SSH
	Egress           *Egress // nil: the network is open

	NICs         []NIC
	Ports        []Port
	Folders      []Folder
	Disks        []state.Disk
	Provisioners []*Provisioner

	Primary, Autostart, WarmStart bool
	// AutoPorts forwards whatever the guest listens on.
	AutoPorts   bool
	BootTimeout time.Duration
	DependsOn   []string // machine names
	Groups      []string
	Vars        Vars

	// Cache keeps checkpoints of its provisioning. CacheSet means that the Devfile says so, either way.
	Cache, CacheSet bool

	// Block is the machine's source: for its provider's own block, and for faults found later.
	Block *Block

	position int // in File.Machines
}

// SSH is a machine's ssh block.
type SSH struct {
	Enabled      bool
	User         string // empty: the box's customary one
	InsertKey    bool
	ForwardAgent bool
	PrivateKey   string
	Password     string
	Workdir      string // where commands start; empty: the home folder
	Shell        string // what runs a command; empty: the login shell
	Block        *Block
}

// DefaultBootTimeout applies when boot_timeout is unset, or the Devfile no longer names the machine.
const DefaultBootTimeout = 10 * time.Minute

// The bounds of a machine's hardware.
const (
	MinMemory = 32 * MiB
	MaxCPUs   = 255
)

func (l *loader) machines(syntax machineSyntax) {
	if len(syntax.labels) == 0 && len(syntax.defaults) > 0 {
		l.switchOff(l.machineBlock(syntax.defaults, machineCopy{}), "defaults")
	}
	for _, label := range syntax.labels {
		layers := slices.Concat(syntax.defaults, syntax.layers[label])
		var head *Block
		for _, layer := range layers {
			head = l.merge(head, l.attributesOf(layer.syntax, layer.scope))
		}
		head.report, head.subject = l.report, label
		copies, repeats := copiesOf(head)
		if l.copies += len(copies); l.copies > maxMachines {
			l.overLimit = head.Faultf("", "the Devfile declares more than the limit of %d machines", maxMachines)
			return
		}
		// A block that makes no machine is looked at once all the same, so that a slip in it shows now.
		if copies == nil {
			l.file.uncertain = append(l.file.uncertain, label)
			l.excuse(l.machine(l.machineBlock(layers, unknownCopy), label))
		} else if len(copies) == 0 {
			l.switchOff(l.machineBlock(layers, unknownCopy), label)
		}
		for _, c := range copies {
			b := l.machineBlock(layers, c)
			if !b.Bool("enabled", true) {
				l.switchOff(b, label+c.suffix)
				continue
			}
			m := l.machine(b, label+c.suffix)
			if repeats && !slices.Contains(m.Groups, groupName(label)) {
				m.Groups = append(m.Groups, groupName(label))
			}
			l.addMachine(m)
		}
		if repeats {
			l.file.declareGroup(groupName(label))
		}
	}
}

func (l *loader) switchOff(b *Block, name string) {
	b.checkNamesOnly(func(b *Block) { l.excuse(l.machine(b, name)) })
}

// excuse lets others mention a machine that is left out, and its groups.
func (l *loader) excuse(m *Machine) {
	for _, mention := range append(m.Groups, groupName(m.Name)) {
		l.switchedOff[mention] = true
	}
}

func (l *loader) excused(name string) bool {
	return l.switchedOff[groupName(name)] || slices.ContainsFunc(l.file.uncertain, func(start string) bool { return strings.HasPrefix(name, start) })
}

// machineBlock merges defaults, local defaults, the machine and the local machine.
func (l *loader) machineBlock(layers []scoped, c machineCopy) *Block {
	var merged *Block
	for _, layer := range layers {
		scope := layer.scope.NewChild()
		scope.Variables = c.variables
		merged = l.merge(merged, l.expand(layer.syntax, scope))
	}
	b := l.root.open(merged)
	b.subject, b.asked = b.Label+c.suffix, []string{"count", "for_each", "enabled"}
	for _, name := range l.Providers {
		b.ask(name + "{}") // the machine's own provider decodes its block, and the others are ignored
	}
	return b
}

func (l *loader) addMachine(m *Machine) {
	if earlier := l.file.byName[m.Name]; earlier != nil {
		m.Block.Faultf("name", "a machine of this name is already declared on line %d", earlier.Block.Range.Start.Line).
			WithHint("give each machine its own name.")
	} else if ValidName(m.Name) {
		l.file.byName[m.Name], m.position = m, len(l.file.Machines)
		l.file.Machines = append(l.file.Machines, m)
	} else {
		l.file.uncertain = append(l.file.uncertain, m.Block.Label)
		l.excuse(m)
	}
}

func (l *loader) machine(b *Block, name string) *Machine {
	name = b.String("name", name)
	if checkName(b, "name", "machine", name) {
		b.subject = name
	}
	m := &Machine{
		Name:        name,
		Provider:    l.providerOf(b),
		Box:         strings.TrimSpace(b.String("box", "")),
		BoxChecksum: strings.TrimSpace(b.String("box_checksum", "")),
		Arch:        b.Choice("arch", runtime.GOARCH, "amd64", "arm64"),
		Firmware:    b.Choice("firmware", "", "bios", "uefi"),
		CPUs:        b.Int("cpus", 0, 1, MaxCPUs),
		Memory:      b.Size("memory", MiB),
		DiskSize:    b.Size("disk_size", GiB),
		Hostname:    hostnameOf(b, name),
		Aliases:     aliasesOf(b),
		CloudInit:   cloudInitOf(b),
		SSH:         sshOf(b.Child("ssh")),
		Egress:      egressOf(b),
		Primary:     b.Bool("primary", false),
		Autostart:   b.Bool("autostart", true),
		WarmStart:   b.Bool("warm_start", true),
		AutoPorts:   b.Bool("auto_ports", false),
		Cache:       b.Bool("cache", l.file.SharedCache.URL != ""),
		CacheSet:    b.Has("cache"),
		BootTimeout: b.duration("boot_timeout", DefaultBootTimeout),
		DependsOn:   b.Strings("depends_on"),
		Groups:      groupNames(b, "groups"),
		Vars:        b.Vars("vars"),
		Block:       b,

		NICs:         enabledChildren(b, "nic", l.nic),
		Ports:        enabledChildren(b, "port", port),
		Folders:      enabledChildren(b, "folder", folder),
		Disks:        enabledChildren(b, "disk", disk),
		Provisioners: provisioners(b),
	}
	m.NICs = slices.DeleteFunc(m.NICs, func(n NIC) bool { return n.Network == nil })
	if m.Memory != 0 && m.Memory < MinMemory {
		b.Faultf("memory", "memory is too little for any guest; the least is %s", ui.Bytes(MinMemory)).WithHint(`a bare number is MiB; write "2GiB" for gigabytes.`)
	}
	if m.Arch == "arm64" && m.Firmware == "bios" {
		b.Faultf("firmware", "an arm64 machine has no BIOS").WithHint("leave firmware out.")
	}
	if !m.SSH.Enabled && m.AutoPorts {
		b.Faultf("auto_ports", "auto_ports needs SSH").WithHint("remove it from this machine, or enable ssh.")
	}
	if !m.SSH.Enabled && len(m.Provisioners)+len(m.Folders) > 0 {
		m.SSH.Block.Faultf("enabled", "provisioners and folders need SSH").WithHint("remove them from this machine, or enable ssh.")
	}
	return m
}

func (l *loader) providerOf(b *Block) string {
	declared := slices.Sorted(maps.Keys(l.file.providers))
	fallback := l.Providers[0]
	if len(declared) == 1 {
		fallback = declared[0]
	}
	if b.lacks("provider") && len(declared) > 1 && l.file.providers[fallback] == nil {
		b.Faultf("", "there are several provider blocks, so the machine must name one").
			WithHint("set provider = %q in the machine or in defaults.", declared[0])
	}
	return b.Choice("provider", fallback, l.Providers...)
}

// maxHostname is the kernel's limit.
const maxHostname = 64

func hostnameOf(b *Block, name string) string {
	fallback := strings.TrimRight(strings.ReplaceAll(name, "_", "-"), "-")
	hostname := b.String("hostname", fallback)
	switch {
	case hostname == fallback:
	case hostname == "" || len(hostname) > maxHostname:
		b.Faultf("hostname", "hostname must have 1 to %d characters", maxHostname)
	default:
		checkDomain(b, "hostname", hostname)
	}
	return hostname
}

func aliasesOf(b *Block) []string {
	aliases := b.Strings("aliases")
	for _, alias := range aliases {
		if checkDomain(b, "aliases", alias); alias == "" {
			b.Faultf("aliases", "an alias is empty")
		}
	}
	return aliases
}

func cloudInitOf(b *Block) cloudinit.UserConfig {
	value, ok := b.value("cloud_init")
	if !ok {
		return cloudinit.UserConfig{}
	}
	var text []byte
	var err error
	if value.Type() == cty.String {
		text = []byte(UnixText(value.AsString()))
	} else {
		text, err = toJSON(value)
	}
	var config cloudinit.UserConfig
	if err == nil {
		config, err = cloudinit.ParseUserConfig(string(text))
	}
	if err != nil {
		b.Faultf("cloud_init", "cloud_init: %v", strings.Join(strings.Fields(err.Error()), " "))
	}
	return config
}

func sshOf(b *Block) SSH {
	s := SSH{
		Enabled:      b.Bool("enabled", true),
		User:         b.String("user", ""),
		InsertKey:    b.Bool("insert_key", true),
		ForwardAgent: b.Bool("forward_agent", false),
		PrivateKey:   b.File("private_key"),
		Password:     b.String("password", ""),
		Workdir:      b.String("workdir", ""),
		Shell:        b.String("shell", ""),
		Block:        b,
	}
	if s.Shell != "" && !ValidShell(s.Shell) {
		b.Faultf("shell", "shell %q is not the name of a program", s.Shell).WithHint(`write one with no arguments, such as "bash" or "/bin/zsh".`)
	}
	if strings.ContainsFunc(s.Workdir, unicode.IsControl) {
		b.Faultf("workdir", "workdir has a control character").WithHint(`write a folder of the guest, such as "/project".`)
	}
	if s.User != "" && !userPattern.MatchString(s.User) {
		b.Faultf("user", "%q is not a valid user name", s.User).WithHint("use up to 32 letters, digits, _, . and -, starting with a letter.")
	}
	return s
}
