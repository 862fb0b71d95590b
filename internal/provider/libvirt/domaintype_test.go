package libvirt

import (
	"fmt"
	"strings"
	"testing"

	"devbox/internal/provider"
	"devbox/internal/state"
)

// amd64Host emulates both architectures, and offers the given type for its own.
func amd64Host(t *testing.T, offered string, flags ...string) *host {
	h := &host{flags: flags}
	must(t, h.caps.Unmarshal(fmt.Sprintf(`<capabilities>
		<host><cpu><arch>x86_64</arch></cpu></host>
		<guest><arch name="x86_64"><domain type="qemu"/><domain type=%q/></arch></guest>
		<guest><arch name="aarch64"><domain type="qemu"/></arch></guest>
	</capabilities>`, offered)))
	return h
}

// described is a session that already knows its host, and so needs no daemon.
func described(t *testing.T, h *host) *session {
	return &session{env: provider.Env{Home: state.HomeAt(t.TempDir())}, uri: uri{text: systemURI}, host: &knownHost{described: h}}
}

func asking(domainType string) state.Spec {
	return state.Spec{Arch: "amd64", Settings: []state.Setting{{Name: settingDomainType, Value: domainType}}}
}

func TestWhyNoKVM(t *testing.T) {
	for name, test := range map[string]struct {
		host       *host
		arch, want string
	}{
		"Intel":                    {amd64Host(t, kvm, "sse2", "vmx"), "amd64", ""},
		"AMD":                      {amd64Host(t, kvm, "svm"), "amd64", ""},
		"unknown flags":            {amd64Host(t, kvm), "amd64", ""},
		"offered without the flag": {amd64Host(t, kvm, "sse2"), "amd64", "the host CPU has no virtualization support"},
		"not offered":              {amd64Host(t, qemu, "vmx"), "amd64", "libvirt has no access to KVM"},
		"another architecture":     {amd64Host(t, kvm, "vmx"), "arm64", "the host is not arm64"},
	} {
		if got := test.host.whyNoKVM(test.arch); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestChooseType(t *testing.T) {
	able, unable := amd64Host(t, kvm, "vmx"), amd64Host(t, kvm, "sse2")
	for _, test := range []struct {
		host             *host
		asked, want, why string
	}{
		{able, auto, kvm, "the host offers it"},
		{able, qemu, qemu, "set in the Devfile"},
		{unable, auto, qemu, "no virtualization support"},
		{unable, kvm, "", "domain_type is kvm, but the host CPU has no"},
		{&host{}, auto, "", "has no emulator for amd64"},
	} {
		got, why, err := described(t, test.host).chooseType(asking(test.asked))
		if err != nil {
			why = err.Error()
		}
		if got != test.want || !strings.Contains(why, test.why) {
			t.Errorf("%s: got %q (%s), want %q (%s)", test.asked, got, why, test.want, test.why)
		}
	}
}
