package guest

import (
	"regexp"

	"devbox/internal/ui"
)

// stage is how far a boot has come.
type stage int

const (
	inFirmware stage = iota
	inKernel
	inServices
	inCloudInit
	atSSH
)

func (s stage) String() string {
	return [...]string{"the firmware and boot loader", "the kernel", "system services", "cloud-init", "SSH"}[s]
}

var (
	kernelLine     = regexp.MustCompile(`(?m)Linux version \d|^\[ *\d+\.\d{6}\] `)
	servicesLine   = regexp.MustCompile(`systemd\[1\]|\[  OK  \]|OpenRC|Welcome to [^G]`)
	cloudInitLine  = regexp.MustCompile(`Cloud-init v\. `)
	cloudInitEnded = regexp.MustCompile(`Cloud-init v\. \S+ finished`)
	loginPrompt    = regexp.MustCompile(`\S login: `)
	bootBreak      = regexp.MustCompile(`Linux version \d|SeaBIOS \(version|BdsDxe: |reboot: |Stopping \S*(ssh|OpenBSD|OpenSSH|session|Session|user|User)`)
	firmwareBanner = regexp.MustCompile(`SeaBIOS \(version|BdsDxe: `)
	biosBanner     = regexp.MustCompile(`SeaBIOS \(version`)
)

// reading is what a console shows of a boot.
type reading struct {
	stage     stage
	cloudInit bool // cloud-init has printed something
	settled   bool // the boot has run its course
	fault     *bootFault
}

// bootFault is a console message after which no boot goes on.
type bootFault struct {
	sign  *regexp.Regexp
	cause string
	hint  string // a format for the machine's name
}

const (
	moreMemory    = "raise memory in the Devfile, then run `devbox rebuild %[1]s`."
	checkTheImage = "check that the box is a whole, bootable image for this architecture. `devbox logs %[1]s` shows the whole console."
)

var bootFaults = []bootFault{
	{
		regexp.MustCompile(`System is deadlocked on memory|Out of memory and no killable|error: out of memory|Initramfs unpacking failed: write error`),
		"the guest has too little memory to boot", moreMemory,
	},
	{
		regexp.MustCompile(`does not support x86-64-v\d`),
		"the guest needs a newer CPU model", "leave cpu_model out of the Devfile, then run `devbox rebuild %[1]s`.",
	},
	{
		regexp.MustCompile(`Kernel panic - not syncing`),
		"the guest's kernel panicked", "too little memory is the usual cause; otherwise " + checkTheImage,
	},
	{
		regexp.MustCompile(`No bootable device`),
		"the BIOS found no bootable disk", `if the box needs UEFI, set firmware = "uefi" and run ` + "`devbox rebuild %[1]s`; otherwise " + checkTheImage,
	},
	{
		regexp.MustCompile(`No bootable option or device|UEFI Interactive Shell|Start PXE over IPv`),
		"the UEFI firmware found no bootable disk", `if the box needs BIOS, set firmware = "bios" and run ` + "`devbox rebuild %[1]s`; otherwise " + checkTheImage,
	},
	{regexp.MustCompile(`grub rescue>|Minimal BASH-like line editing`), "the boot loader found no system to start", checkTheImage},
	{
		regexp.MustCompile(`You are in emergency mode|\(initramfs\) |Entering emergency mode`),
		"the guest could not mount its file systems, and stopped in an emergency shell", "`devbox console %[1]s` attaches to that shell.",
	},
}

var bootLoop = bootFault{cause: "the guest keeps resetting before its kernel starts", hint: "too little memory is the usual cause; " + moreMemory}

// loopAfter is the number of starts of the firmware, with no kernel, that makes a loop.
const loopAfter = 4

// faultWindow is how much of a console's end can hold a fault. After an older one the guest has gone on.
const faultWindow = 16 << 10

func readConsole(text string) reading {
	var r reading
	starts := biosBanner.FindAllStringIndex(text, -1)
	if len(starts) >= loopAfter && !kernelLine.MatchString(text[starts[len(starts)-loopAfter][0]:]) {
		r.fault = &bootLoop
	}
	for i, fault := range bootFaults {
		if fault.sign.MatchString(text[max(0, len(text)-faultWindow):]) {
			r.fault = &bootFaults[i]
			break
		}
	}
	// The guest may have rebooted, or be about to: only what came after tells the stage.
	if breaks := bootBreak.FindAllStringIndex(text, -1); breaks != nil {
		text = text[breaks[len(breaks)-1][0]:]
	}
	r.cloudInit = cloudInitLine.MatchString(text)
	r.settled = cloudInitEnded.MatchString(text) || !r.cloudInit && loginPrompt.MatchString(text)
	switch {
	case r.settled:
		r.stage = atSSH
	case r.cloudInit:
		r.stage = inCloudInit
	case servicesLine.MatchString(text):
		r.stage = inServices
	case kernelLine.MatchString(text):
		r.stage = inKernel
	}
	return r
}

// Conclusive reports whether a console shows that the guest's CPU works: its system is starting, or its boot has failed in words.
func Conclusive(console string) bool {
	r := readConsole(ui.Printable(console))
	return r.stage >= inServices || r.fault != nil
}

// IsBackInLoader reports whether a console shows a system that has rebooted, and nothing yet of its new kernel.
func IsBackInLoader(console string) bool {
	text := ui.Printable(console)
	starts := firmwareBanner.FindAllStringIndex(text, -1)
	if len(starts) == 0 {
		return false
	}
	last := starts[len(starts)-1][0]
	return kernelLine.MatchString(text[:last]) && !kernelLine.MatchString(text[last:])
}
