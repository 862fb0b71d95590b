package box

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"devbox/boxes"
	"devbox/internal/devfile"
	"devbox/internal/lazy"
	"devbox/internal/state"
)

const (
	catalogFormat = 1
	catalogHint   = "correct the catalog; docs/boxes.md shows its format."
)

var (
	architectures = []string{"amd64", "arm64"}
	firmwares     = []string{"", "bios", "uefi"}
	validName     = lazy.Regexp(`^[A-Za-z0-9][\w.+-]{0,63}(?:/[A-Za-z0-9][\w.+-]{0,63}){0,2}$`)
)

// CatalogEntry is a box that can be pulled by name.
type CatalogEntry struct {
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Archs       []string `json:"archs"`
}

type catalog map[string]catalogBox

type catalogBox struct {
	Name           string         `hcl:"name,label"`
	Description    string         `hcl:"description,optional"`
	MissingDrivers []string       `hcl:"missing_drivers,optional"`
	Images         []catalogImage `hcl:"arch,block"`
	Range          hcl.Range      `hcl:",def_range"`
	users          bool           // it comes from the user's own catalog
}

type catalogImage struct {
	Arch     string    `hcl:"name,label"`
	URL      string    `hcl:"url"`
	Checksum string    `hcl:"checksum,optional"`
	Firmware string    `hcl:"firmware,optional"`
	Range    hcl.Range `hcl:",def_range"`
}

func (b catalogBox) archs() []string {
	var archs []string
	for _, image := range b.Images {
		archs = append(archs, image.Arch)
	}
	return archs
}

// loadCatalog lays the user's catalog over the built-in one, a whole box at a time.
func loadCatalog(home state.Home) (catalog, error) {
	all, err := parseCatalog("the built-in catalog", []byte(boxes.Catalog))
	if err != nil {
		return nil, err
	}
	path := filepath.Join(home.Config, "catalog.hcl")
	text, err := devfile.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return all, nil
	} else if err != nil {
		return nil, err
	}
	own, err := parseCatalog(path, text)
	if err != nil {
		return nil, err
	}
	for name, box := range own {
		box.users = true
		all[name] = box
	}
	return all, nil
}

func parseCatalog(name string, data []byte) (catalog, error) {
	var doc struct {
		Format int          `hcl:"format,optional"`
		Boxes  []catalogBox `hcl:"box,block"`
	}
	text, err := decodeHCL(name, data, catalogFormat, &doc, catalogHint)
	if err != nil {
		return nil, err
	}
	all := catalog{}
	for _, box := range doc.Boxes {
		where, fault := box.fault()
		if _, twice := all[box.Name]; twice {
			where, fault = box.Range, fmt.Sprintf("box %q is defined twice", box.Name)
		}
		if fault != "" {
			return nil, faultAt(where, text, fault, catalogHint)
		}
		all[box.Name] = box
	}
	return all, nil
}

// fault returns the first thing wrong with the box, or "".
func (b catalogBox) fault() (hcl.Range, string) {
	switch {
	case !validName().MatchString(b.Name):
		return b.Range, fmt.Sprintf("%q cannot name a box", b.Name)
	case len(b.Images) == 0:
		return b.Range, fmt.Sprintf("box %q has no arch block", b.Name)
	}
	for i, image := range b.Images {
		switch {
		case !slices.Contains(architectures, image.Arch):
			return image.Range, fmt.Sprintf("arch %q is neither amd64 nor arm64", image.Arch)
		case slices.Index(b.archs(), image.Arch) != i:
			return image.Range, fmt.Sprintf("arch %q is defined twice", image.Arch)
		case !isURL(image.URL):
			return image.Range, "url must start with https:// or http://"
		case checkChecksum(image.Checksum) != nil:
			return image.Range, "checksum must be sha256:HEX, sha512:HEX or the URL of a checksum file"
		case !slices.Contains(firmwares, image.Firmware):
			return image.Range, fmt.Sprintf("firmware %q is neither bios nor uefi", image.Firmware)
		}
	}
	return hcl.Range{}, ""
}

// Search lists the catalog's boxes whose name or description holds every word of text.
func (s *Store) Search(text string) ([]CatalogEntry, error) {
	all, err := s.catalog()
	if err != nil {
		return nil, err
	}
	found := []CatalogEntry{}
	for _, box := range all {
		haystack := strings.ToLower(box.Name + " " + box.Description)
		if !slices.ContainsFunc(strings.Fields(strings.ToLower(text)), func(word string) bool { return !strings.Contains(haystack, word) }) {
			found = append(found, CatalogEntry{box.Name, box.Description, box.archs()})
		}
	}
	slices.SortFunc(found, func(a, b CatalogEntry) int { return cmp.Compare(a.Name, b.Name) })
	return found, nil
}

// Names lists every name that a Ref can use. What cannot be read is left out.
func (s *Store) Names() []string {
	all, _ := s.catalog()
	names := slices.AppendSeq(vagrantNames(), maps.Keys(all))
	records, _ := s.records()
	for _, r := range records {
		if r.named() {
			names = append(names, r.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
