package guest

import (
	"strings"
	"testing"
)

// Each of these is a console at one stage of a boot.
const (
	firmwareText  = "SeaBIOS (version 1.16.2)\nBooting from Hard Disk...\nWelcome to GRUB!\n"
	kernelText    = firmwareText + "[    0.000000] Linux version 6.1.0-cloud-amd64\n"
	servicesText  = kernelText + "[    4.100000] systemd[1]: Hostname set to <debian>.\n"
	cloudInitText = servicesText + "[   20.500000] cloud-init[301]: Cloud-init v. 22.4.2 running 'init'\n"
	finishedText  = cloudInitText + "[   50.100000] cloud-init[420]: Cloud-init v. 22.4.2 finished at Fri\n"
	promptText    = "\ndebian login: "
)

func TestConsoleStages(t *testing.T) {
	for name, test := range map[string]struct {
		text string
		want reading
	}{
		"nothing":                         {"", reading{}},
		"the boot loader":                 {firmwareText, reading{stage: inFirmware}},
		"the kernel":                      {kernelText, reading{stage: inKernel}},
		"systemd":                         {servicesText, reading{stage: inServices}},
		"OpenRC":                          {"   OpenRC 0.54 is starting up\n", reading{stage: inServices}},
		"cloud-init":                      {cloudInitText, reading{stage: inCloudInit, cloudInit: true}},
		"a prompt while cloud-init works": {cloudInitText + promptText, reading{stage: inCloudInit, cloudInit: true}},
		"cloud-init has finished":         {finishedText, reading{stage: atSSH, cloudInit: true, settled: true}},
		"a prompt with no cloud-init":     {servicesText + promptText, reading{stage: atSSH, settled: true}},
		"a reboot":                        {finishedText + promptText + kernelText, reading{stage: inKernel}},
		"a few resets":                    {strings.Repeat(firmwareText, loopAfter-1), reading{}},
		"many whole boots":                {strings.Repeat(kernelText, loopAfter+1), reading{stage: inKernel}},
	} {
		if got := readConsole(test.text); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

// faultyConsoles maps a console to a part of the cause that it shows.
var faultyConsoles = map[string]string{
	kernelText + "Kernel panic - not syncing: System is deadlocked on memory\n": "too little memory",
	firmwareText + "error: out of memory.\n":                                    "too little memory",
	kernelText + "Fatal glibc error: CPU does not support x86-64-v2\n" +
		"Kernel panic - not syncing: Attempted to kill init!\n": "newer CPU model",
	kernelText + "Kernel panic - not syncing: VFS: Unable to mount root fs\n": "kernel panicked",
	firmwareText + "No bootable device.\n":                                    "BIOS found no bootable disk",
	"BdsDxe: No bootable option or device was found.\n":                       "UEFI firmware found no bootable disk",
	">>Start PXE over IPv4.\n":                                                "UEFI firmware found no bootable disk",
	firmwareText + "grub rescue> ":                                            "boot loader found no system",
	kernelText + "(initramfs) ":                                               "emergency shell",
	servicesText + "You are in emergency mode.\n":                             "emergency shell",
	strings.Repeat(firmwareText, loopAfter):                                   "keeps resetting",
}

func TestConsoleFaults(t *testing.T) {
	for text, want := range faultyConsoles {
		if fault := readConsole(text).fault; fault == nil || !strings.Contains(fault.cause, want) || !Conclusive(text) {
			t.Errorf("%q: got %+v, want %q", text, fault, want)
		}
	}
}

func TestConclusive(t *testing.T) {
	// A broken KVM can let a kernel print its first line.
	for text, want := range map[string]bool{firmwareText: false, kernelText: false, "[\x1b[0;32m  OK  \x1b[0m] Started\r\n": true} {
		if Conclusive(text) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func FuzzReadConsole(f *testing.F) {
	f.Add(finishedText + promptText)
	for text := range faultyConsoles {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := readConsole(text)
		if r.settled != (r.stage == atSSH) || r.stage.String() == "" || r.fault != nil && (r.fault.cause == "" || r.fault.hint == "") {
			t.Errorf("got %+v", r)
		}
		if after := readConsole(text + "\n" + kernelText); after.stage != inKernel {
			t.Errorf("an earlier boot put the latest at %s", after.stage)
		}
	})
}

func TestOnlyARebootIsBackInItsLoader(t *testing.T) {
	for text, want := range map[string]bool{
		"": false, firmwareText: false, finishedText: false, finishedText + firmwareText: true, finishedText + kernelText: false,
		kernelText + "BdsDxe: loading Boot0001\n": true,
	} {
		if IsBackInLoader(text) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
