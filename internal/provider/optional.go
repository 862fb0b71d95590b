package provider

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"os"

	"devbox/internal/box"
	"devbox/internal/guest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

var (
	// ErrNotRunning comes with the console of a machine that will print no more.
	ErrNotRunning = errors.New("the guest has stopped")
	// ErrPort marks a Dial that reached SSH, but could not forward one of the machine's ports.
	ErrPort = errors.New("a port is not forwarded")
	// ErrUntouched marks a restore that was refused before it changed anything.
	ErrUntouched = errors.New("nothing was restored")
	// ErrUnshareable marks memory that is saved in a form of this hypervisor's own.
	ErrUnshareable = errors.New("the hypervisor compresses saved memory")
	// ErrNoSpace marks a failure for lack of room on the hypervisor's storage.
	ErrNoSpace = errors.New("the hypervisor's storage is full")
)

// Unseeded is Options under which a guest may get no seed, and so must bring its own login.
type Unseeded interface {
	OwnLogin() bool
}

// Windows is Options that can say that a guest runs Windows. One with no SSH is then in the inventory for WinRM.
type Windows interface {
	IsWindows() bool
}

// Suspender saves a running machine's memory and stops it. Start resumes it.
type Suspender interface {
	Suspend(context.Context, Machine) error
}

// Snapshotter keeps states of a machine, under their IDs. That of a running machine holds its memory.
type Snapshotter interface {
	SaveSnapshot(context.Context, Machine, state.Snapshot) error
	// RestoreSnapshot leaves the machine running if the snapshot was, and discards a suspended machine's memory first.
	RestoreSnapshot(context.Context, Machine, state.Snapshot) error
	// DeleteSnapshot succeeds if there is no such snapshot.
	DeleteSnapshot(context.Context, Machine, state.Snapshot) error
}

// Updater changes a stopped machine's hardware from its Spec to want. It never shrinks or deletes a disk.
type Updater interface {
	Update(ctx context.Context, m Machine, want state.Spec, options Options) (state.Placement, error)
}

// Terminal joins the user's terminal to a machine's serial port.
type Terminal interface {
	AttachConsole(context.Context, Machine, *ui.UI) error
}

// Console keeps what a machine's serial port prints.
type Console interface {
	// ConsoleLog returns what was printed since the machine last started, also beside ErrNotRunning.
	ConsoleLog(context.Context, Machine) (string, error)
	// Traffic tells a guest that is quiet on its console from one that has stopped.
	Traffic(context.Context, Machine) (guest.Traffic, error)
}

// Renewer is a Console whose emulated guests can crawl in their boot loader after a reboot.
type Renewer interface {
	// RenewEmulator ends that. The guest and its ports stay as they are.
	RenewEmulator(context.Context, Machine) error
}

// Fencer makes machines that reach nothing but a wire, from their first instruction on.
type Fencer interface {
	// OpenWire returns a socket that carries the frames of a running machine's way out, each after its length.
	// It takes the place of any earlier one, and ends when the hypervisor's process for the machine does.
	OpenWire(context.Context, Machine) (*os.File, error)
}

// ImageSaver saves a booted guest, and makes other machines from it.
type ImageSaver interface {
	// Storage names where the disks of new machines go. An image serves only machines in its own.
	Storage() string
	// Fingerprint changes whenever an image saved of such a machine could no longer be restored, as with a new QEMU.
	// It is the same on hypervisors that can restore each other's memory.
	Fingerprint(context.Context, Machine) (string, error)
	// Pause holds a running machine still. Start lets it go on, and clears away what a SaveImage that was cut short left.
	Pause(context.Context, Machine) error
	// SaveImage keeps all the disks of a paused machine. The machine stays as it is.
	SaveImage(context.Context, Machine, Saving) (Image, error)
	// EndTracking undoes a Saving's Track, in a machine that runs.
	EndTracking(context.Context, Machine) error
	// HasImage reports whether the image is still as it was saved.
	HasImage(context.Context, Image) (bool, error)
	// RestoreImage is Create from an image. The machine may have more nics, disks and root disk than the saved one.
	// An image with no memory is booted. One image is restored to one machine at a time.
	RestoreImage(context.Context, Machine, Blueprint, Image) (state.Placement, error)
	// SweepImages removes all other images, but for the disks that machines are built on. It may put that off.
	SweepImages(ctx context.Context, keep []Image) error
}

// ImageSharer is an ImageSaver whose images can go to other hypervisors. What it exports names no file and describes
// no hardware, and it takes all that it imports for hostile. Only sweeps remove what an import has left half written.
type ImageSharer interface {
	// Stacks lists the image's disks, the root disk first.
	Stacks(context.Context, Image) ([]Stack, error)
	// ExportLayer writes one volume of a Stack.
	ExportLayer(ctx context.Context, volume Volume, w io.Writer) error
	// ImportLayer makes a new volume of what ExportLayer wrote.
	ImportLayer(ctx context.Context, m Machine, layer Layer, r io.Reader) (Volume, error)
	// ExportMemory gives ErrUnshareable, and writes nothing, if no other hypervisor could restore it.
	ExportMemory(context.Context, Image, io.Writer) error
	// ImportMemory returns the image with what ExportMemory wrote.
	ImportMemory(ctx context.Context, m Machine, image Image, r io.Reader, size int64) (Image, error)
}

// Volume is a file in a hypervisor's Storage.
type Volume struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

// Stack is one disk of an image: its volumes, from the bottom up.
type Stack struct {
	Part string
	// OnBox means that the bottom one is built on that disk of the box.
	OnBox   bool
	Volumes []Volume
}

// Layer is a volume that is to be imported. It is built on Under, or else on the Box if OnBox, or else on nothing.
type Layer struct {
	Part  string
	Size  int64
	Under string
	OnBox bool
	Box   *box.Image
}

// MostDepth bounds the files under an image's disk. libvirt before 12.0 may not start a chain of more than about 25.
const MostDepth = 16

// Saving is how an image is saved.
type Saving struct {
	Memory bool
	// Track has the hypervisor note what the machine writes from now on, so that the next image holds only that.
	Track bool
	// Since is the machine's last image, if that was saved with Track.
	Since *Image
}

// Image is where a provider keeps a saved guest. Machines depend on its disk, and none on its memory.
type Image struct {
	Pool      string `json:"pool"`
	Disk      string `json:"disk,omitempty"`
	DiskBytes int64  `json:"disk_bytes,omitempty"`
	// OtherDisks are those beside the root disk.
	OtherDisks []ImageDisk `json:"other_disks,omitempty"`
	// Layers has the size of each earlier image's disk that these are built on, and Depth counts the files under the root disk.
	Layers      map[string]int64 `json:"layers,omitempty"`
	Depth       int              `json:"depth,omitempty"`
	Memory      string           `json:"memory,omitempty"`
	MemoryBytes int64            `json:"memory_bytes,omitempty"`
	// Header describes the saved hardware, in the provider's own form.
	Header  json.RawMessage `json:"header,omitempty"`
	Console string          `json:"console,omitempty"`
}

// ImageDisk is a disk of an Image.
type ImageDisk struct {
	// Part says which of a machine's disks it is, in the provider's own words.
	Part   string `json:"part"`
	Volume string `json:"volume"`
	Bytes  int64  `json:"bytes"`
}

// Volumes maps the name of each of the image's files to its size.
func (i Image) Volumes() map[string]int64 {
	volumes := map[string]int64{i.Disk: i.DiskBytes, i.Memory: i.MemoryBytes}
	for _, disk := range i.OtherDisks {
		volumes[disk.Volume] = disk.Bytes
	}
	delete(volumes, "")
	return volumes
}

// Size is the room that the image takes, beside what it is built on.
func (i Image) Size() (size int64) {
	for _, bytes := range i.Volumes() {
		size += bytes
	}
	return size
}

// WithoutMemory is the image's disks alone.
func (i Image) WithoutMemory() Image {
	i.Memory, i.MemoryBytes, i.Header, i.Console = "", 0, nil, ""
	return i
}

// Exporter takes disks out of the hypervisor.
type Exporter interface {
	// Copy makes scratch a stopped machine with a self-contained copy of the root disk of m, which is not running.
	Copy(ctx context.Context, m, scratch Machine) error
	// Export writes the root disk of a stopped scratch machine as qcow2.
	Export(ctx context.Context, scratch Machine, w io.Writer) error
}

// Networker makes private networks.
type Networker interface {
	// Subnets returns the ranges in use on the hypervisor's host, other than the project's own.
	Subnets(ctx context.Context, projectID string) ([]Subnet, error)
	// JoinsRanges reports whether projects that have the same range are on one network there.
	JoinsRanges() bool
	// ReleaseNetworks removes those of the project's networks that no machine is on.
	ReleaseNetworks(ctx context.Context, projectID string) error
}

// Subnet is a range, and who has it.
type Subnet struct {
	// Joinable marks another project's network, which a project with just that range can use too.
	Joinable bool
	CIDR     netip.Prefix
	Owner    string
}

// Pruner keeps copies of boxes on the hypervisor.
type Pruner interface {
	// PruneBoxes removes the copies of every box whose digest is not in keep, unless a machine is built on them.
	PruneBoxes(ctx context.Context, keep []string) error
}

// Mounter tells how a hypervisor mounts a folder. A Config implements it, since it connects to nothing.
type Mounter interface {
	// MountDriver names the file system that a guest needs, or is "" if that cannot be told.
	// An error means that no guest can have a mount, and its hint is the command that changes that.
	MountDriver(endpoint string) (string, error)
}

// Doctor checks a hypervisor's set-up. A Config implements it, since connecting is one of the checks.
type Doctor interface {
	Diagnose(context.Context, Env) []Finding
}

// Describer names a hypervisor's versions, and nothing that is private. A Config implements it.
type Describer interface {
	Describe(context.Context, Env) ([]Finding, error)
}

// Finding is the outcome of one check.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Detail   string   `json:"detail"`
	Fix      string   `json:"fix,omitempty"`
}

// Severity says whether a finding stops devbox from working.
type Severity string

// The severities.
const (
	OK      Severity = "ok"
	Warning Severity = "warning"
	Failure Severity = "failure"
)
