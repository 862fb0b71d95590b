package vsphere

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"
	"go.yaml.in/yaml/v3"

	"devbox/internal/cloudinit"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// customize leaves the guest its identity, to pick up at the first boot.
func (v *vcenter) customize(ctx context.Context, m provider.Machine, vm *machineVM, b provider.Blueprint) error {
	o := b.Options.(*options)
	if o.customize == byNothing {
		return nil
	}
	current, err := v.hardware(ctx, vm, "config.vAppConfig")
	if err != nil {
		return err
	}
	nics := nicsOf(m.Spec, current.Config.Hardware.Device)
	if o.customize == byCloudInit {
		seed := b.Seed
		seed.NICs = nics
		var spec types.VirtualMachineConfigSpec
		if spec.ExtraConfig, err = guestInfo(seed); err != nil {
			return err
		}
		if current.Config.VAppConfig != nil {
			// cloud-init would take an OVA's vApp properties for its seed, and never look at guestinfo.
			spec.VAppConfigRemoved = new(true)
		}
		return v.reconfigure(ctx, m, vm, "writing the cloud-init seed", spec)
	}
	if o.customize == bySysprep && o.windows.adminPassword == "" {
		if o, err = withRandomPassword(m, *o); err != nil {
			return err
		}
	}
	spec := customization(m.Spec.Hostname, nics, o)
	return v.run(ctx, m.Task, "preparing the guest's customization", func(ctx context.Context) (*object.Task, error) {
		return vm.Customize(ctx, spec)
	})
}

// withRandomPassword keeps Sysprep from leaving the Administrator with none.
func withRandomPassword(m provider.Machine, o options) (*options, error) {
	o.windows.adminPassword = "a-1" + rand.Text() // Windows wants several kinds of character
	path := filepath.Join(m.Dir, "admin_password")
	m.Task.Sayf("the Administrator's password is in %s", path)
	return &o, state.WriteFile(path, []byte(o.windows.adminPassword+"\n"), 0o600)
}

// nicsOf pairs the nic blocks with the VM's cards. With no block, the first card is left to DHCP.
func nicsOf(spec state.Spec, all devices) []cloudinit.NIC {
	wanted := spec.NICs
	if len(wanted) == 0 {
		wanted = []state.NIC{{}}
	}
	cards := cardsOf(all)
	var nics []cloudinit.NIC
	for i := range min(len(wanted), len(cards)) {
		nics = append(nics, cloudinit.NIC{NIC: wanted[i], MAC: strings.ToLower(ethernet(cards[i]).MacAddress)})
	}
	return nics
}

// guestInfo is the seed as cloud-init's VMware data source reads it.
func guestInfo(seed cloudinit.Seed) ([]types.BaseOptionValue, error) {
	userData, err := seed.UserData()
	if err != nil {
		return nil, err
	}
	metaData, err := yaml.Marshal(struct {
		InstanceID string            `yaml:"instance-id"`
		Hostname   string            `yaml:"local-hostname"`
		Network    cloudinit.Network `yaml:"network"`
	}{seed.InstanceID, seed.Hostname, seed.Network()})
	return []types.BaseOptionValue{
		&types.OptionValue{Key: "guestinfo.metadata", Value: base64.StdEncoding.EncodeToString(metaData)},
		&types.OptionValue{Key: "guestinfo.metadata.encoding", Value: "base64"},
		&types.OptionValue{Key: "guestinfo.userdata", Value: base64.StdEncoding.EncodeToString(userData)},
		&types.OptionValue{Key: "guestinfo.userdata.encoding", Value: "base64"},
	}, err
}

// customization gives DNS servers twice: Linux reads only the global list, and Windows only each adapter's.
func customization(hostname string, nics []cloudinit.NIC, o *options) types.CustomizationSpec {
	name, domain, _ := strings.Cut(hostname, ".")
	var spec types.CustomizationSpec
	global := &spec.GlobalIPSettings
	for _, nic := range nics {
		adapter := types.CustomizationIPSettings{Ip: &types.CustomizationDhcpIpGenerator{}, DnsServerList: nic.DNS, DnsDomain: cmp.Or(nic.Domain, domain)}
		if nic.Address.IsValid() {
			adapter.Ip = &types.CustomizationFixedIp{IpAddress: nic.Address.Addr().String()}
			adapter.SubnetMask = net.IP(net.CIDRMask(nic.Address.Bits(), 32)).String()
			if nic.Gateway.IsValid() {
				adapter.Gateway = []string{nic.Gateway.String()}
			}
		}
		spec.NicSettingMap = append(spec.NicSettingMap, types.CustomizationAdapterMapping{MacAddress: nic.MAC, Adapter: adapter})
		global.DnsServerList = appendNew(global.DnsServerList, nic.DNS)
		global.DnsSuffixList = appendNew(global.DnsSuffixList, nic.Search)
	}
	if o.customize == bySysprep {
		spec.Identity = sysprep(name, o.windows)
		spec.Options = &types.CustomizationWinOptions{ChangeSID: true}
		return spec
	}
	for _, nic := range nics {
		domain = cmp.Or(domain, nic.Domain)
	}
	spec.Identity = &types.CustomizationLinuxPrep{
		HostName: &types.CustomizationFixedName{Name: name}, Domain: cmp.Or(domain, "localdomain"), HwClockUTC: new(true),
	}
	return spec
}

func sysprep(name string, w windowsOptions) *types.CustomizationSysprep {
	return &types.CustomizationSysprep{
		GuiUnattended: types.CustomizationGuiUnattended{
			TimeZone: int32(w.timeZone), Password: &types.CustomizationPassword{Value: w.adminPassword, PlainText: true},
		},
		Identification: types.CustomizationIdentification{JoinWorkgroup: w.workgroup},
		UserData: types.CustomizationUserData{
			FullName: "devbox", OrgName: "devbox", ComputerName: &types.CustomizationFixedName{Name: name}, ProductId: w.productKey,
		},
	}
}

func appendNew(list, more []string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
