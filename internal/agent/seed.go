package agent

import (
	"bytes"
	"compress/zlib"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A copy of a saved guest finds its identity at the start of its seed disk: the magic, a random seed, and a script in zlib.
const (
	IdentityMagic = "devbox identity\n"
	IdentityRoom  = 32 << 10 // what ISO 9660 leaves unused at its start
	SeedSize      = 32
)

// seedDisk reads that place past the kernel's cache, since a restore changes the disk behind the guest's back.
type seedDisk struct {
	disk int
	area []byte
	// seen is the magic and the random seed as they last were.
	seen string
}

func openSeed() (*seedDisk, error) {
	disk, err := openReadOnlyDisk()
	if err != nil {
		return nil, err
	}
	// O_DIRECT needs aligned memory.
	area, err := unix.Mmap(-1, 0, IdentityRoom, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, err
	}
	if _, err := unix.Pread(disk, area, 0); err != nil {
		return nil, os.NewSyscallError("reading the seed disk", err)
	}
	s := &seedDisk{disk: disk, area: area}
	s.seen = s.head()
	return s, nil
}

func openReadOnlyDisk() (int, error) {
	flags, _ := filepath.Glob("/sys/block/vd*/ro") // the pattern is valid
	for _, flag := range flags {
		if text, _ := os.ReadFile(flag); string(text) == "1\n" {
			return unix.Open("/dev/"+filepath.Base(filepath.Dir(flag)), unix.O_RDONLY|unix.O_DIRECT|unix.O_CLOEXEC, 0)
		}
	}
	return -1, errors.New("the guest has no read-only disk")
}

func (s *seedDisk) head() string { return string(s.area[:len(IdentityMagic)+SeedSize]) }

// hasNewIdentity is true once for each.
func (s *seedDisk) hasNewIdentity() bool {
	_, _ = unix.Pread(s.disk, s.area, 0) // the next read may work
	before := s.seen
	s.seen = s.head()
	return s.seen != before && bytes.HasPrefix(s.area, []byte(IdentityMagic))
}

// feed reseeds the kernel, and gives a shell the script.
func (s *seedDisk) feed(shell io.WriteCloser) error {
	message := s.area[len(IdentityMagic):]
	if err := reseed(message[:SeedSize]); err != nil {
		return errors.Join(err, shell.Close())
	}
	script, err := zlib.NewReader(bytes.NewReader(message[SeedSize:]))
	if err == nil {
		_, err = io.Copy(shell, script)
	}
	return errors.Join(err, shell.Close())
}

func startShell() (shell *exec.Cmd, input io.WriteCloser, err error) {
	shell = exec.Command("sh", "-s")
	shell.Stdout, shell.Stderr = os.Stdout, os.Stderr
	if input, err = shell.StdinPipe(); err != nil {
		return nil, nil, err
	}
	return shell, input, shell.Start()
}
