package tree

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"strings"
)

// LargestGitIndex has room for about two million files.
const LargestGitIndex = 256 << 20

// IsGitIndex is true of a repository's index, and of a submodule's.
func IsGitIndex(name string) bool {
	return strings.HasSuffix(name, "/index") &&
		(strings.HasSuffix("/"+name, "/.git/index") || strings.Contains("/"+name, "/.git/modules/"))
}

// GitIndex is what is staged. The file also caches inodes and times, which differ on each side and which even
// `git status` rewrites.
type GitIndex struct {
	Paths []string
	Sum   string
}

// ParseGitIndex reads versions 2 to 4, as gitformat-index(5) describes them.
func ParseGitIndex(data []byte) (GitIndex, bool) {
	const headerSize, sha1Size = 12, 20
	if len(data) < headerSize || string(data[:4]) != "DIRC" {
		return GitIndex{}, false
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if version < 2 || version > 4 {
		return GitIndex{}, false
	}
	// The file does not say which hash it uses. One that can be read in both ways is no honest one.
	short, isShort := parseGitEntries(data[headerSize:], version, count, sha1Size)
	long, isLong := parseGitEntries(data[headerSize:], version, count, sha256.Size)
	if isShort {
		return short, !isLong || count == 0
	}
	return long, isLong
}

func parseGitEntries(data []byte, version, count uint32, idSize int) (index GitIndex, ok bool) {
	const modeAt, idAt, extended, lengthMask = 24, 40, 0x4000, 0xfff
	sum, path, total := sha256.New(), "", 0
	for range count {
		pathAt := idAt + idSize + 2
		if len(data) < pathAt+2 {
			return index, false
		}
		flags := binary.BigEndian.Uint16(data[pathAt-2:])
		if flags&extended != 0 {
			pathAt += 2
		}
		rest, kept := data[pathAt:], ""
		if version == 4 {
			var dropped int
			if dropped, rest = gitVarint(rest); dropped > len(path) {
				return index, false
			}
			kept = path[:len(path)-dropped]
		}
		ending, rest, ended := bytes.Cut(rest, []byte{0})
		path = kept + string(ending)
		size := len(data) - len(rest)
		if version < 4 {
			size = (size + 7) &^ 7
		}
		total += len(path)
		if !ended || size > len(data) || int(flags&lengthMask) != min(len(path), lengthMask) || total > LargestGitIndex {
			return index, false
		}
		sum.Write(data[modeAt : modeAt+4])
		sum.Write(data[idAt:pathAt])
		sum.Write([]byte(path + "\x00"))
		index.Paths, data = append(index.Paths, path), data[size:]
	}
	for len(data) >= 8+idSize {
		size := 8 + int(binary.BigEndian.Uint32(data[4:]))
		if size > len(data) {
			return index, false
		}
		if data[0] >= 'a' { // an extension with a capital is only a cache
			sum.Write(data[:size])
		}
		data = data[size:]
	}
	index.Sum = string(sum.Sum(nil))
	return index, len(data) == idSize
}

// gitVarint reads a number in git's own encoding, up to a size that no path has.
func gitVarint(data []byte) (value int, rest []byte) {
	for i, b := range data[:min(len(data), 4)] {
		value = value<<7 | int(b&0x7f)
		if b < 0x80 {
			return value, data[i+1:]
		}
		value++
	}
	return value, nil
}
