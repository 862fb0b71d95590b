package box

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"devbox/internal/registry"
	"devbox/internal/ui"
)

// containerDisk reads KubeVirt's kind of box: an ordinary image with one disk in /disk. No other file of it is written.
func (p puller) containerDisk(m registry.Manifest, config []byte) (contents, error) {
	var platform oci.Platform
	_ = json.Unmarshal(config, &platform) // then its architecture is not known
	var size int64
	for _, layer := range m.Layers {
		size += layer.Size
	}
	if size > p.limit {
		return contents{}, tooLarge(p.limit)
	}
	p.wait.Bytes(0, size)
	disks := map[string]Disk{}
	for _, layer := range m.Layers {
		err := p.repo.DownloadBlob(p.ctx, p.task, p.wait, layer, p.limit, func(path string) error { return p.applyLayer(path, disks) })
		if err != nil {
			return contents{}, err
		}
	}
	if len(disks) != 1 {
		return contents{}, ui.Errorf("it is not a box: the image has %d files in /disk", len(disks)).
			WithHint("name a KubeVirt containerDisk, or a box from `devbox box push`.")
	}
	c, err := p.single(slices.Collect(maps.Values(disks))[0], nil)
	c.meta.Arch = normalArch(platform.Architecture)
	return c, err
}

// applyLayer stages what a layer adds to /disk, and drops from disks what it deletes there.
func (p puller) applyLayer(blob string, disks map[string]Disk) error {
	file, err := os.Open(blob)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	head, err := readHead(file)
	if err != nil {
		return err
	}
	var plain io.Reader = file
	if kind := sniff(head); kind == gzipContent || kind == zstdContent {
		var done func()
		plain, done, err = p.decompress(kind, bufio.NewReaderSize(file, copyBuffer))
		defer done()
		if err != nil {
			return err
		}
	}
	// Files that are passed over count against the limit too.
	counted := readerFunc(func(buffer []byte) (int, error) {
		n, err := plain.Read(buffer)
		if p.passed += int64(n); p.passed > p.limit {
			return 0, tooLarge(p.limit)
		}
		return n, cmp.Or(p.ctx.Err(), err)
	})
	added := map[string]Disk{}
	err = eachInTar(counted, func(name string, mode fs.FileMode, content io.Reader) (err error) {
		dir, base := path.Split(path.Clean("/" + name))
		deleted, isWhiteout := strings.CutPrefix(base, ".wh.")
		switch {
		case dir+base == "/.wh.disk", dir+base == "/disk/.wh..wh..opq":
			clear(disks)
		case dir != "/disk/":
		case isWhiteout:
			delete(disks, deleted)
		case mode.IsRegular() && len(disks)+len(added) < maxMembers:
			added[base], err = p.write(copyFrom(explained(content)), "")
		}
		return err
	})
	maps.Copy(disks, added)
	return err
}
