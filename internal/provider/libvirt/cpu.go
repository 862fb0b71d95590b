package libvirt

import (
	"slices"

	x "libvirt.org/go/libvirtxml"
)

// emulatedFeatures lift QEMU's plain model to x86-64-v3, which Enterprise Linux 10 needs. The last line is what
// the real CPUs of that level have for cryptography.
var emulatedFeatures = []string{
	"lahf_lm", "popcnt", "ssse3", "sse4.1", "sse4.2",
	"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave",
	"xsaveopt", // without it QEMU 10 does not let a kernel turn xsave on, and the boot hangs
	"aes", "pclmuldq", "rdrand",
}

func (l layout) cpu() *x.DomainCPU {
	cpu := &x.DomainCPU{Topology: &x.DomainCPUTopology{Sockets: 1, Cores: l.spec.CPUs, Threads: 1}}
	switch model := l.spec.Setting(settingCPUModel); {
	case model == "host-passthrough" || model == "host-model" || model == "maximum":
		cpu.Mode = model
	case model != "":
		cpu.Mode, cpu.Model = "custom", &x.DomainCPUModel{Value: model}
	case l.domainType == kvm:
		cpu.Mode = "host-passthrough"
	case l.spec.Arch == "arm64":
		// The fullest model emulates pointer authentication, which is very slow.
		cpu.Mode, cpu.Model = "custom", &x.DomainCPUModel{Value: "cortex-a72"}
	default:
		// The fullest model changes with each QEMU. On a named Intel or AMD model, kernels turn on slow mitigations.
		cpu.Mode, cpu.Model = "custom", &x.DomainCPUModel{Value: "qemu64"}
		cpu.Check = "none" // QEMU before 7.2 cannot emulate AVX, and then starts without it
		for _, feature := range emulatedFeatures {
			cpu.Features = append(cpu.Features, x.DomainCPUFeature{Policy: "require", Name: feature})
		}
		cpu.Features = append(cpu.Features, x.DomainCPUFeature{Policy: "disable", Name: "svm"})
	}
	return cpu
}

// formerCPU is what the first release emulated. On QEMU 10 it has FSRM but not ERMS, and Linux 6.1 hangs on that.
// A domain loses it at its next cold start; memory that was saved with it needs it still.
func formerCPU(topology *x.DomainCPUTopology) *x.DomainCPU {
	cpu := &x.DomainCPU{Mode: "maximum", Topology: topology}
	for _, feature := range []string{"la57", "erms", "svm"} {
		cpu.Features = append(cpu.Features, x.DomainCPUFeature{Policy: "disable", Name: feature})
	}
	return cpu
}

func isFormerCPU(cpu *x.DomainCPU) bool {
	former := formerCPU(nil)
	return cpu != nil && cpu.Mode == former.Mode && slices.Equal(cpu.Features, former.Features)
}
