package box

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"devbox/internal/lazy"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const (
	manifestName  = "metadata.json"
	archiveFormat = 1
	libvirtBoxes  = "libvirt" // the provider that a Vagrant box must be made for
	layoutHint    = "a box's archive holds metadata.json and the disks that it lists, or a single disk image."
)

// manifest is the metadata.json inside a Vagrant box, and inside the archives that devbox writes.
type manifest struct {
	Provider     string         `json:"provider"`
	Architecture string         `json:"architecture,omitempty"`
	Disks        []manifestDisk `json:"disks"` // version 2; version 1 has just box.img
	Devbox       *ownManifest   `json:"devbox,omitempty"`
}

type manifestDisk struct {
	Path   string `json:"path"`
	Digest string `json:"digest,omitempty"` // devbox's own addition
}

type ownManifest struct {
	Format int `json:"format"`
	Meta
}

func parseManifest(data []byte) (manifest, error) {
	var head struct {
		Devbox struct {
			Format int `json:"format"`
		} `json:"devbox"`
	}
	if json.Unmarshal(data, &head) == nil && head.Devbox.Format > archiveFormat {
		return manifest{}, state.Newer("the archive", head.Devbox.Format)
	}
	var m manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return m, ui.Errorf("its %s is damaged: %w", manifestName, err).WithHint(damagedHint)
	}
	if m.Provider != "" && m.Provider != libvirtBoxes && m.Provider != "qemu" {
		return m, ui.Errorf("it is a Vagrant box for %q, not for libvirt", m.Provider).WithHint("get the libvirt build of this box.")
	}
	if own := m.Devbox; own != nil && (!slices.Contains(firmwares, own.Firmware) || own.Arch != normalArch(own.Arch)) {
		return m, ui.Errorf("its %s names an unknown firmware or architecture", manifestName).WithHint(damagedHint)
	}
	if len(m.Disks) == 0 {
		m.Disks = []manifestDisk{{Path: "box.img"}}
	}
	return m, nil
}

// normalArch returns amd64, arm64, or "" for any other.
func normalArch(arch string) string {
	switch arch {
	case "amd64", "x86_64":
		return "amd64"
	case "arm64", "aarch64":
		return "arm64"
	}
	return ""
}

// text returns a small member's content, or nothing if there is no such member.
func (m *members) text(name string) ([]byte, error) {
	file, ok := m.files[name]
	if !ok {
		return nil, nil
	}
	if file.Size > maxText {
		return nil, ui.Errorf("its %s is larger than %s", name, ui.Bytes(maxText)).WithHint(damagedHint)
	}
	return os.ReadFile(file.Path)
}

// assemble picks and checks the members that are the box's disks.
func (m *members) assemble(ctx context.Context) (c contents, err error) {
	if _, ok := m.files[manifestName]; !ok {
		return m.loneImage(ctx)
	}
	data, err := m.text(manifestName)
	if err != nil {
		return c, err
	}
	listed, err := parseManifest(data)
	if err != nil {
		return c, err
	}
	vagrantfile, err := m.text("Vagrantfile")
	if err != nil {
		return c, err
	}
	c.meta = Meta{Firmware: guessFirmware(vagrantfile), Arch: normalArch(listed.Architecture), Vagrant: true}
	if listed.Devbox != nil {
		c.meta = listed.Devbox.Meta
	}
	for _, entry := range listed.Disks {
		disk, ok := m.files[path.Clean(entry.Path)]
		switch {
		case !filepath.IsLocal(entry.Path):
			return c, ui.Errorf("the disk path %q in its %s leaves the archive", entry.Path, manifestName).WithHint(unsafeHint)
		case !ok:
			return c, ui.Errorf("the archive lacks the disk %q, or lists it twice", entry.Path).WithHint(layoutHint)
		case listed.Devbox != nil && entry.Digest != disk.Digest:
			return c, ui.Errorf("checksum mismatch: %q is not the disk that was packaged", entry.Path).WithHint(damagedHint)
		}
		delete(m.files, path.Clean(entry.Path))
		if disk, err = inspect(ctx, disk); err != nil {
			return c, fmt.Errorf("%s: %w", entry.Path, err)
		}
		c.disks = append(c.disks, disk)
	}
	return c, nil
}

// loneImage takes an archive that is just a wrapper around one disk image.
func (m *members) loneImage(ctx context.Context) (contents, error) {
	var images []Disk
	for name, disk := range m.files {
		if isOVF(name) {
			return contents{}, ui.Errorf("it is an OVF appliance, but not a plain tar file").WithHint("decompress it, or export it as an .ova.")
		}
		disk, err := inspect(ctx, disk)
		if disk.Format == "" {
			continue
		}
		if err != nil {
			return contents{}, fmt.Errorf("%s: %w", name, err)
		}
		images = append(images, disk)
	}
	if len(images) != 1 {
		return contents{}, ui.Errorf("the archive has no %s, and holds %d disk images", manifestName, len(images)).WithHint(layoutHint)
	}
	return contents{disks: images}, nil
}

var uefiSetting = lazy.Regexp(`(?im)^[^#\n]*\.(?:(?:loader|nvram)\s*=[^#\n]*(?:ovmf|aavmf|edk2|efi)|firmware\s*=\s*["':]u?efi)`)

// guessFirmware reads, and never runs, a box's Vagrantfile. Only the libvirt provider's part counts.
func guessFirmware(vagrantfile []byte) string {
	starts := providerBlock().FindAllSubmatchIndex(vagrantfile, -1)
	for i, at := range starts {
		end := len(vagrantfile)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		if string(vagrantfile[at[2]:at[3]]) == libvirtBoxes && uefiSetting().Match(vagrantfile[at[0]:end]) {
			return "uefi"
		}
	}
	return ""
}

var providerBlock = lazy.Regexp(`\.provider[\s(]*["':](\w+)`)
