package box

import (
	"cmp"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"devbox/internal/lazy"
	"devbox/internal/registry"
	"devbox/internal/ui"
)

// source is a Ref whose name has been looked up.
type source struct {
	kind     string
	name     string // in the index, the lock file and messages; it holds no password
	arch     string
	origin   string // a URL, a file, or a folder in Vagrant's home
	checksum string // the user's, else the catalog's
	explicit bool   // checksum is the user's
	mirror   bool   // origin comes from the user's catalog
	firmware string // the catalog's
	added    record // of KindAdded
	listed   digest // what Vagrant metadata in a local file gives origin, if anything
}

// offer is the download that the source names.
func (src source) offer() offer { return offer{src.origin, src.listed} }

func (src source) remote() bool {
	return src.kind == KindCatalog || src.kind == KindURL || src.kind == KindRegistry
}

// checksumURL is the address of the source's checksum file, or "".
func (src source) checksumURL() string {
	if isURL(src.checksum) {
		return src.checksum
	}
	return ""
}

// checksumFile is checksumURL as it is stored.
func (src source) checksumFile() string { return Public(src.checksumURL()) }

// authority names whoever supplied the checksum.
func (src source) authority() string {
	if src.explicit {
		return cmp.Or(src.checksumFile(), "the given checksum")
	}
	return cmp.Or(src.checksumFile(), "the catalog")
}

var (
	hasScheme = lazy.Regexp(`^[A-Za-z][A-Za-z0-9+.-]*://`)
	pathStart = lazy.Regexp(`^(?:\.{0,2}|~)/`)
	imageEnd  = lazy.Regexp(`\.(?:qcow2|img|raw|box|ova|tar|tgz|zip|gz|xz|zst|bz2)$`)
)

// Check reports what is wrong with ref, as far as that shows offline. It writes nothing.
func (s *Store) Check(ref Ref) error {
	_, err := s.resolve(ref)
	return err
}

func (s *Store) resolve(ref Ref) (source, error) {
	if err := checkChecksum(ref.Checksum); err != nil {
		return source{}, err
	}
	if ref.Arch != "" && !slices.Contains(architectures, ref.Arch) {
		return source{}, ui.Errorf("unknown architecture %q", ref.Arch).WithHint("use amd64 or arm64.")
	}
	src := source{name: ref.Source, arch: cmp.Or(ref.Arch, runtime.GOARCH), checksum: ref.Checksum, explicit: ref.Checksum != ""}
	switch {
	case ref.Source == "":
		return src, ui.Errorf("the box's name is empty").WithHint("`devbox box search` lists the catalog.")
	case isURL(ref.Source):
		src.kind, src.name, src.origin = KindURL, Public(ref.Source), ref.Source
		return src, nil
	case registry.IsAddress(ref.Source):
		return resolveRegistry(src, ref)
	case strings.HasPrefix(ref.Source, "file://") || pathStart().MatchString(ref.Source):
		return resolveFile(src, ref)
	case hasScheme().MatchString(ref.Source):
		return src, ui.Errorf("box %s is not a URL that devbox can fetch", Public(ref.Source)).WithHint("use https://HOST/PATH, http://HOST/PATH, oci://HOST/NAME:TAG or a file's path.")
	}
	return s.resolveName(src, ref)
}

// resolveName tries added names, the catalog, files and Vagrant's home, in that order.
func (s *Store) resolveName(src source, ref Ref) (source, error) {
	records, err := s.records()
	if err != nil {
		return src, err
	}
	if i := slices.IndexFunc(records, func(r record) bool { return r.named() && r.Name == src.name }); i >= 0 {
		src.kind, src.added = KindAdded, records[i]
		return src, checkArch(src.name, src.added.Meta.Arch, ref.Arch)
	}
	all, err := s.catalog()
	if err != nil {
		return src, err
	}
	if box, ok := all[src.name]; ok {
		i := slices.Index(box.archs(), src.arch)
		if i < 0 {
			return src, checkArch(src.name, box.Images[0].Arch, src.arch)
		}
		image := box.Images[i]
		src.kind, src.origin, src.firmware, src.mirror = KindCatalog, image.URL, image.Firmware, box.users
		src.checksum = cmp.Or(src.checksum, image.Checksum)
		return src, nil
	}
	file, fileErr := resolveFile(src, ref)
	if fileErr == nil || file.origin != "" {
		return file, fileErr
	}
	if src.origin, err = findVagrantBox(src.name, src.arch); err != nil || src.origin != "" {
		if src.kind = KindVagrant; err == nil && src.explicit {
			err = ui.Errorf("box %s is unpacked in Vagrant's home, so no checksum can apply to it", src.name).WithHint("leave the checksum out, or name the .box file.")
		}
		return src, err
	}
	if imageEnd().MatchString(src.name) {
		return src, fileErr
	}
	switch found := FromVagrant(src.name); found.Match {
	case SameRelease, SameSystem:
		return src, ui.Errorf("unknown box %q; in devbox's catalog that release is %q", src.name, found.Name).
			WithHint("use %s. devbox does not look in Vagrant's registry.", found.Name)
	case OtherRelease:
		if guess := ui.DidYouMean(src.name, s.Names()); guess == "" {
			return src, ui.Errorf("unknown box %q; the nearest in devbox's catalog is %q", src.name, found.Name).
				WithHint("`devbox box search` lists the catalog. devbox does not look in Vagrant's registry.")
		}
	}
	return src, ui.Errorf("unknown box %q%s", src.name, ui.DidYouMean(src.name, s.Names())).
		WithHint("`devbox box search` lists the catalog. A box can also be a URL, a path, or a name from `devbox box add`.")
}

func resolveFile(src source, ref Ref) (source, error) {
	name, err := filePath(ref.Source, ref.Dir)
	if err != nil {
		return src, err
	}
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return src, ui.Errorf("box file %s does not exist", name).WithHint("check the path. In a Devfile, a relative one starts at the Devfile's folder.")
	case err != nil:
		return src, about(ref.Source, err)
	case !info.Mode().IsRegular():
		return src, ui.Errorf("box %s is not a regular file", name).WithHint("name a disk image or a .box file.")
	}
	src.kind, src.name, src.origin = KindPath, name, name
	if metadata := readVersions(name); metadata != nil {
		return followMetadata(src, metadata)
	}
	return src, nil
}

// followMetadata resolves a local file of Vagrant metadata to the box that it lists: a URL, or another file.
func followMetadata(src source, metadata *versions) (source, error) {
	build, err := metadata.newest(src.arch)
	if err == nil {
		src.listed, err = build.digest()
	}
	if err != nil {
		return src, about(src.name, err)
	}
	if isURL(build.URL) {
		src.kind, src.name, src.origin = KindURL, Public(build.URL), build.URL
		return src, nil
	}
	path, err := filePath(build.URL, filepath.Dir(src.origin))
	if err != nil || !isFile(path) {
		return src, about(src.name, ui.Errorf("its Vagrant metadata points at %q, which is not a file", Public(build.URL)).
			WithHint("correct the url in it. A relative one starts at the metadata's folder."))
	}
	src.name, src.origin = path, path
	return src, nil
}

func filePath(name, dir string) (string, error) {
	if u, err := url.Parse(name); err == nil && u.Scheme == "file" && u.Path != "" {
		name = strings.TrimPrefix(u.Host, "localhost") + u.Path
	}
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	return filepath.Abs(name)
}

func checkArch(name, has, want string) error {
	if has == "" || want == "" || has == want {
		return nil
	}
	return ui.Errorf("box %s has no %s image, only %s", name, want, has).WithHint("set arch = %q, or choose another box.", has)
}

func isURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

func urlPath(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Path
}

// urlFile is the last part of a URL's path.
func urlFile(address string) string { return path.Base(urlPath(address)) }
