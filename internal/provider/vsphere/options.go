package vsphere

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/provider/guestnet"
	"devbox/internal/state"
)

// The values of customize.
const (
	byCloudInit = "cloud-init"
	byLinuxPrep = "linux"
	bySysprep   = "windows"
	byNothing   = "none"
)

// The values of disk_type.
const (
	thin  = "thin"
	thick = "thick"
	eager = "eager"
)

const (
	// memoryStep divides every size of memory that vSphere accepts.
	memoryStep = 4 * devfile.MiB
	// gmt is an index in Microsoft's table of time zones, which ends at lastTimeZone.
	gmt          = 85
	lastTimeZone = 300
	// administrator is the user whose password Sysprep sets.
	administrator = "Administrator"
)

type options struct {
	name, template                   string
	datastoreCluster                 string
	cluster, pool, datastore, folder string
	fullClone                        bool
	diskType                         string // empty: the template's
	customize                        string
	customizeIsSet                   bool
	windows                          windowsOptions
	timeout                          state.Setting
}

type windowsOptions struct {
	adminPassword, productKey string
	workgroup                 string
	timeZone                  int
}

func (c *config) Machine(m *devfile.Machine) provider.Options {
	b := m.Block.Child(kindName)
	w := b.Child("windows")
	o := &options{
		name:             b.String("name", ""),
		datastoreCluster: b.String("datastore_cluster", ""),
		timeout:          guestnet.DecodeTimeout(b, m),
		customizeIsSet:   b.Has("customize"),
		template:         b.String("template", ""),
		cluster:          b.String("cluster", ""),
		pool:             b.String("resource_pool", ""),
		datastore:        b.String("datastore", ""),
		folder:           b.String("folder", ""),
		fullClone:        b.Bool("full_clone", true),
		diskType:         b.Choice("disk_type", "", thin, thick, eager),
		customize:        b.Choice("customize", byCloudInit, byCloudInit, byLinuxPrep, bySysprep, byNothing),
		windows: windowsOptions{
			adminPassword: w.String("admin_password", ""),
			productKey:    w.String("product_key", ""),
			workgroup:     w.String("workgroup", "WORKGROUP"),
			timeZone:      w.Int("time_zone", gmt, 0, lastTimeZone),
		},
	}
	if len(o.name) > longestName || o.name != strings.TrimSpace(o.name) || strings.ContainsAny(o.name, `/\%`) ||
		strings.ContainsFunc(o.name, unicode.IsControl) {
		b.Faultf("name", "%q cannot be the name of a VM", o.name).
			WithHint(`use at most %d bytes, with no /, \ or %%, and no space at either end.`, longestName)
	}
	if o.name != "" && slices.ContainsFunc(c.machines, func(other declared) bool {
		return other.Name != m.Name && other.options.name == o.name && other.options.folder == o.folder
	}) {
		b.Faultf("name", "more than one machine in the folder would be named %q", o.name).WithHint("give each a name of its own.")
	}
	if o.datastore != "" && o.datastoreCluster != "" {
		b.Faultf("datastore_cluster", "datastore and datastore_cluster are both set").WithHint("remove one of them.")
	}
	if !o.fullClone && o.diskType != "" {
		b.Faultf("disk_type", "a linked clone shares the template's disk, so it has no disk_type").WithHint("remove it, or set full_clone = true.")
	}
	if o.customize == bySysprep {
		checkWindowsNames(m, w, o.windows.workgroup)
		if ssh := &m.SSH; ssh.Enabled && ssh.PrivateKey == "" && ssh.Password == "" && strings.EqualFold(cmp.Or(ssh.User, administrator), administrator) {
			ssh.User, ssh.Password = administrator, o.windows.adminPassword
		}
	} else if w.Written() {
		w.Faultf("", `the windows block applies only with customize = "windows"`).WithHint("set that, or remove the block.")
	}
	o.checkMachine(m)
	c.machines = append(c.machines, declared{m, o})
	return o
}

func (o *options) checkMachine(m *devfile.Machine) {
	// The default is this computer's architecture, which says nothing about the cluster's.
	if m.Block.Has("arch") && m.Arch != "amd64" {
		m.Block.Faultf("arch", "machines on vSphere are amd64").WithHint("leave arch out.")
	}
	m.Arch = "amd64"
	if m.Memory%memoryStep != 0 {
		m.Block.Faultf("memory", "memory on vSphere must be a multiple of 4MiB").
			WithHint(`write "%dMiB".`, (m.Memory/memoryStep+1)*memoryStep/devfile.MiB)
	}
	if o.OwnLogin() && m.Block.Has("cloud_init") {
		m.Block.Faultf("cloud_init", "cloud_init does not reach a guest with customize = %q", o.customize).
			WithHint(`remove it, or set customize = "cloud-init".`)
	}
	for _, nic := range m.NICs {
		if nic.Network.Mode != state.Bridge {
			nic.Block.Faultf("", "network %q is %s, but devbox makes no networks on vSphere", nic.Network.Name, nic.Network.Mode).
				WithHint(`give the network mode = "bridge" and bridge = "PORT GROUP".`)
		}
		if o.customize == byNothing && nic.IP.IsValid() {
			nic.Block.Faultf("ip", `with customize = "none" nothing gives the guest this address`).WithHint("remove ip, or choose another customize.")
		}
	}
}

// checkWindowsNames catches what vCenter lets through, and Sysprep then hangs on.
func checkWindowsNames(m *devfile.Machine, w *devfile.Block, workgroup string) {
	name, _, _ := strings.Cut(m.Hostname, ".")
	if !regexp.MustCompile(`^[A-Za-z0-9-]{1,15}$`).MatchString(name) || strings.Trim(name, "0123456789") == "" {
		m.Block.Faultf("hostname", "%q is not a Windows computer name", name).
			WithHint("set hostname to at most 15 letters, digits and hyphens, not digits alone.")
	}
	if !regexp.MustCompile(`^[A-Za-z0-9_-]{1,15}$`).MatchString(workgroup) {
		w.Faultf("workgroup", "%q is not a workgroup name", workgroup).WithHint("use at most 15 letters, digits, hyphens and underscores.")
	} else if strings.EqualFold(name, workgroup) {
		w.Faultf("workgroup", "Windows refuses a workgroup with the computer's own name, %q", name).WithHint("change workgroup or hostname.")
	}
}

func (o *options) NeedsBox() bool { return o.template == "" }

// OwnLogin reports that the guest does not get devbox's seed.
func (o *options) OwnLogin() bool { return o.customize != byCloudInit }

func (o *options) IsWindows() bool { return o.customize == bySysprep }

// Settings lists unset options too, so that `plan` sees one being removed. It leaves out the password and the product key.
func (o *options) Settings() []state.Setting {
	settings := []state.Setting{
		o.timeout,
		{Name: "name", Value: o.name},
		{Name: "datastore_cluster", Value: o.datastoreCluster},
		{Name: "template", Value: o.template},
		{Name: "cluster", Value: o.cluster},
		{Name: "resource_pool", Value: o.pool},
		{Name: "datastore", Value: o.datastore},
		{Name: "folder", Value: o.folder},
		{Name: "full_clone", Value: strconv.FormatBool(o.fullClone)},
		{Name: "disk_type", Value: o.diskType},
		{Name: "customize", Value: o.customize},
	}
	if o.customize == bySysprep {
		settings = append(settings,
			state.Setting{Name: "workgroup", Value: o.windows.workgroup},
			state.Setting{Name: "time_zone", Value: strconv.Itoa(o.windows.timeZone)})
	}
	return settings
}
