package box

import (
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"devbox/internal/lazy"
	"devbox/internal/ui"
)

// ErrChecksumSyntax marks a Ref whose Checksum is neither a digest nor a URL.
var ErrChecksumSyntax = errors.New("malformed checksum")

// digest is "ALGORITHM:HEX" in lower case. The empty one matches nothing.
type digest string

// algorithms includes weak ones, as Vagrant's metadata may offer nothing better.
var algorithms = map[string]func() hash.Hash{
	"md5": md5.New, "sha1": sha1.New, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New,
}

var (
	strongDigest = lazy.Regexp(`^(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`)
	bsdLine      = lazy.Regexp(`^(?i:SHA2?-?(?:256|512)) *\((.*)\) *= *([0-9a-fA-F]+)$`)
	gnuLine      = lazy.Regexp(`^([0-9a-fA-F]+)(?:[ \t]+\*?(.*))?$`)
)

// parseDigest accepts the algorithms that are fit to pin a box: SHA-256 and SHA-512.
func parseDigest(text string) (digest, bool) {
	if text = strings.ToLower(strings.TrimSpace(text)); !strongDigest().MatchString(text) {
		return "", false
	}
	return digest(text), true
}

func (d digest) algorithm() string {
	name, _, _ := strings.Cut(string(d), ":")
	return name
}

// contradicts reports whether two digests cannot be those of one file.
func (d digest) contradicts(other digest) bool {
	return d != other && d.algorithm() == other.algorithm()
}

func (d digest) short() string { return string(d[:min(len(d), len(d.algorithm())+13)]) }

func checkChecksum(text string) error {
	if _, ok := parseDigest(text); ok || text == "" || isURL(text) {
		return nil
	}
	return ui.Errorf("%w %q", ErrChecksumSyntax, text).
		WithHint("write sha256: and 64 hex digits, sha512: and 128, or the URL of a checksum file.")
}

// digests is one file's digests. The first is SHA-256.
type digests []digest

func (ds digests) has(d digest) bool { return slices.Contains(ds, d) }

// verify fails unless want is among ds. from says who wants it.
func (ds digests) verify(want digest, from string) error {
	if ds.has(want) {
		return nil
	}
	got := ds[max(0, slices.IndexFunc(ds, func(d digest) bool { return d.algorithm() == want.algorithm() }))]
	return ui.Errorf("checksum mismatch: the file is not the one that %s names", from).
		WithDetail(fmt.Sprintf("expected %s\nfound    %s", want, got)).
		WithHint("the file is damaged or has been replaced, or the checksum is wrong. Ask its publisher before you change the checksum.")
}

// hashFile computes SHA-256, SHA-512 and the algorithm of also, if any, in one pass.
func hashFile(ctx context.Context, wait *ui.Wait, name string, also digest) (digests, error) {
	file, size, err := openSized(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	wait.Bytes(0, size)

	names := []string{"sha256", "sha512"}
	if also != "" && !slices.Contains(names, also.algorithm()) {
		names = append(names, also.algorithm())
	}
	var hashes parallelHashes
	for _, name := range names {
		hashes = append(hashes, algorithms[name]())
	}
	if _, err := io.CopyBuffer(hashes, watched{ctx, file, wait}, make([]byte, copyBuffer)); err != nil {
		return nil, err
	}
	var all digests
	for i, h := range hashes {
		all = append(all, digest(fmt.Sprintf("%s:%x", names[i], h.Sum(nil))))
	}
	return all, nil
}

type parallelHashes []hash.Hash

func (hs parallelHashes) Write(p []byte) (int, error) {
	var group sync.WaitGroup
	for _, h := range hs {
		group.Go(func() { _, _ = h.Write(p) })
	}
	group.Wait()
	return len(p), nil
}

func openSized(name string) (*os.File, int64, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	return file, info.Size(), nil
}

// published returns the digest that checksum, a digest or a checksum file's URL, gives the file at a path:
// that of its URL, or on this computer.
func (s *Store) published(ctx context.Context, task *ui.Task, checksum, file string) (digest, error) {
	if literal, ok := parseDigest(checksum); ok {
		return literal, nil
	}
	text, err := s.web.text(ctx, task, checksum, maxText)
	if err != nil {
		return "", err
	}
	found, err := findDigest(text, file, urlPath(checksum))
	if err != nil {
		return "", ui.Errorf("checksum file %s %w", Public(checksum), err).WithHint("check that it is the checksum file of this image.")
	}
	return found, nil
}

type checksumLine struct {
	name   string // "" for a bare hash
	digest digest
}

// findDigest looks a file up in a checksum file, given the paths of both. Where a name is listed in several folders,
// the path tells which. A file with one hash answers for any name if that hash is bare, or if the file is the
// image's sidecar: those of "latest" links name the dated file.
func findDigest(text, file, checksums string) (digest, error) {
	lines := parseChecksums(text)
	if len(lines) == 0 {
		return "", errors.New("holds no SHA-256 or SHA-512 checksum")
	}
	name, best := path.Base(file), 1
	sidecar := strings.HasPrefix(path.Base(checksums), name+".")
	for _, line := range lines {
		best = max(best, likeness(line.name, file))
	}
	for _, matches := range []func(checksumLine) bool{
		func(l checksumLine) bool { return path.Join(path.Dir(checksums), l.name) == path.Clean(file) },
		func(l checksumLine) bool { return likeness(l.name, file) == best },
		func(l checksumLine) bool { return l.name == "" || l.name == "-" || sidecar },
	} {
		var found digest
		for _, line := range lines {
			switch {
			case !matches(line):
			case found == "":
				found = line.digest
			case found.contradicts(line.digest):
				return "", fmt.Errorf("has more than one checksum that could be that of %s", name)
			}
		}
		if found != "" {
			return found, nil
		}
	}
	return "", fmt.Errorf("does not list %s", name)
}

// likeness grows with the number of last parts that a listed name shares with a path, and once more if it has no others.
func likeness(listed, file string) int {
	a, b := strings.Split(path.Clean(strings.ReplaceAll(listed, `\`, "/")), "/"), strings.Split(path.Clean(file), "/")
	shared := 0
	for shared < min(len(a), len(b)) && a[len(a)-1-shared] == b[len(b)-1-shared] {
		shared++
	}
	if shared == len(a) {
		return 2*shared + 1
	}
	return 2 * shared
}

// parseChecksums reads GNU, BSD and bare lines, and skips all others: comments and PGP armour.
func parseChecksums(text string) []checksumLine {
	var lines []checksumLine
	for line := range strings.Lines(strings.TrimPrefix(text, byteOrderMark)) {
		line = strings.TrimSpace(line)
		if line == "-----BEGIN PGP SIGNATURE-----" {
			break
		}
		var name, hex string
		if m := bsdLine().FindStringSubmatch(line); m != nil {
			name, hex = m[1], m[2]
		} else if m := gnuLine().FindStringSubmatch(line); m != nil {
			name, hex = m[2], m[1]
		}
		if d, ok := parseDigest(fmt.Sprintf("sha%d:%s", len(hex)*4, hex)); ok {
			lines = append(lines, checksumLine{name, d})
		}
	}
	return lines
}
