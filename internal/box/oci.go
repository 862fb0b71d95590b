package box

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"devbox/internal/registry"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// In a registry, a box is an index with an artifact for each architecture.
const (
	artifactKind   = "application/vnd.devbox.box.v1+json"
	artifactFormat = 1
)

// artifact is the config of one. The first disk is the root disk.
type artifact struct {
	Format int `json:"format"`
	Meta
	Disks []registry.File `json:"disks"`
}

func resolveRegistry(src source, ref Ref) (source, error) {
	if _, err := registry.ParseAddress(ref.Source); err != nil {
		return src, about(Public(ref.Source), err)
	}
	if src.explicit {
		return src, ui.Errorf("box %s is in a registry, so it takes no checksum", ref.Source).WithHint("end its address in @sha256:HEX instead.")
	}
	src.kind, src.origin = KindRegistry, ref.Source
	return src, nil
}

// pull returns the image that has this digest in the source's repository. With none, it takes what the source names now.
func (s *Store) pull(ctx context.Context, task *ui.Task, src source, want digest) (record, error) {
	address, _ := registry.ParseAddress(src.origin) // it has been resolved
	repo, start := registry.Open(s.home, address), time.Now()
	repo.Backoff, repo.Retries = s.web.backoff, task
	top, err := repo.Resolve(ctx, cmp.Or(string(want), address.ReferenceOrDefault()))
	switch {
	case errors.Is(err, registry.ErrNotFound) && want != "":
		return record{}, ui.Errorf("the image that %s pins (%s) is neither cached nor in the registry", LockFileName, want.short()).
			WithHint("run `devbox box update` to pin the current image, then commit %s. Existing machines do not change.", LockFileName)
	case errors.Is(err, registry.ErrNotFound):
		return record{}, ui.Errorf("the registry has no such image").WithHint("check the name and the tag.")
	case err != nil:
		return record{}, err
	}
	pin := digest(top.Digest)
	r, err := s.downloadedFor(src, pin)
	if err != nil {
		return record{}, err
	}
	if r == nil {
		staged, err := s.stage(ctx, task, src.origin, "downloading "+src.name, func(u *unpacker) (contents, error) {
			return puller{u, task, repo}.image(top, src.arch)
		})
		if err != nil {
			return staged, err
		}
		r = &staged
		task.Took("downloaded "+src.name, start)
	}
	r.Digests, r.Pin, r.URL = digests{pin}, pin, src.origin
	return src.own(*r), nil
}

// puller stages a box from a repository.
type puller struct {
	*unpacker
	task *ui.Task
	repo *registry.Repository
}

func (p puller) image(m registry.Manifest, arch string) (c contents, err error) {
	if m.IsIndex() {
		if m, err = p.choose(m.Manifests, arch); err != nil {
			return c, err
		}
	}
	config, err := p.repo.Config(p.ctx, m)
	if err != nil {
		return c, err
	}
	if m.Config.MediaType == artifactKind {
		return p.artifact(config)
	}
	return p.containerDisk(m, config)
}

func (p puller) choose(entries []oci.Descriptor, arch string) (registry.Manifest, error) {
	var others []string
	for _, entry := range entries {
		if entry.Platform == nil || normalArch(entry.Platform.Architecture) == arch && entry.Platform.OS == "linux" {
			return p.repo.Follow(p.ctx, entry)
		}
		if other := normalArch(entry.Platform.Architecture); other != "" && other != arch {
			others = append(others, other)
		}
	}
	if len(others) > 0 {
		return registry.Manifest{}, ui.Errorf("it has no %s image, only %s", arch, others[0]).WithHint("set arch = %q, or choose another box.", others[0])
	}
	return registry.Manifest{}, ui.Errorf("it has no %s image", arch).WithHint("choose another box.")
}

func (p puller) artifact(config []byte) (c contents, err error) {
	var a artifact
	err = json.Unmarshal(config, &a)
	switch {
	case a.Format > artifactFormat:
		return c, state.Newer("it", a.Format)
	case err != nil || len(a.Disks) == 0 || len(a.Disks) > maxMembers || !slices.Contains(firmwares, a.Firmware) || a.Arch != normalArch(a.Arch):
		return c, ui.Errorf("its description is damaged").WithHint("push it again.")
	}
	var packed, size int64
	for _, file := range a.Disks {
		if size += min(max(file.Size, 0), p.limit+1); size > p.limit {
			return c, tooLarge(p.limit)
		}
		if err := file.Check(p.limit); err != nil {
			return c, err
		}
		packed += file.Packed()
	}
	p.wait.Bytes(0, packed)
	c.meta = a.Meta
	for _, file := range a.Disks {
		var disk Disk
		err := p.repo.Download(p.ctx, p.task, p.wait, file, func(content io.Reader) (err error) {
			disk, err = p.write(copyFrom(content), "")
			return err
		})
		if err == nil {
			disk, err = inspect(p.ctx, disk)
		}
		if err != nil {
			return c, err
		}
		c.disks = append(c.disks, disk)
	}
	return c, nil
}

// Push publishes an image, and returns the digest of its tag. What the tag has for the other architecture stays.
func (s *Store) Push(ctx context.Context, task *ui.Task, img Image, to registry.Address) (string, error) {
	if img.Format == OVA {
		return "", ui.Errorf("an OVA cannot be pushed").WithHint("share the .ova file itself.")
	}
	repo, tag := registry.Open(s.home, to), to.ReferenceOrDefault()
	repo.Backoff, repo.Retries = s.web.backoff, task
	if _, err := repo.Entries(ctx, tag, artifactKind); err != nil { // a refusal shows before any work
		return "", err
	}
	wait := task.Wait("pushing")
	defer wait.End()
	a := artifact{Format: artifactFormat, Meta: Meta{img.Firmware, img.Arch, img.Vagrant, img.LoginKey}}
	for _, disk := range append([]Disk{img.Disk}, img.Extra...) {
		file, err := repo.Upload(ctx, io.Discard, func(w io.Writer) error { return copyDisk(ctx, wait, w, disk) })
		if err != nil {
			return "", err
		}
		a.Disks = append(a.Disks, file)
	}
	config, _ := json.Marshal(a) // plain values
	entry, err := repo.PushArtifact(ctx, artifactKind, config, a.Disks)
	if err != nil {
		return "", err
	}
	entry.Platform = &oci.Platform{OS: "linux", Architecture: img.Arch}
	entries, err := repo.Entries(ctx, tag, artifactKind)
	if err != nil {
		return "", err
	}
	entries = slices.DeleteFunc(entries, func(old oci.Descriptor) bool { return old.Platform == nil || old.Platform.Architecture == img.Arch })
	sum, err := repo.Tag(ctx, tag, append(entries, entry))
	return sum.String(), err
}
