package box

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func qemuImg(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command("qemu-img", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("qemu-img %q: %v: %s", args, err, out)
	}
	return string(out)
}

func TestALayerNamesOnlyTheFileThatDevboxPutsUnderIt(t *testing.T) {
	dir := t.TempDir()
	theirs, ours, layer := filepath.Join(dir, "theirs"), filepath.Join(dir, "ours"), filepath.Join(dir, "layer")
	write(theirs, make([]byte, 1<<20))
	write(ours, make([]byte, 1<<20))
	made := func(options ...string) []byte {
		qemuImg(t, append(append([]string{"create", "-f", "qcow2"}, options...), layer, "1M")...)
		return must(os.ReadFile(layer))
	}
	whole := made("-b", theirs, "-F", "raw")
	detached, under, err := DetachLayer(whole[:LayerHeaderSize])
	check(err)
	equal(t, under, theirs)
	equal(t, bytes.Contains(detached, []byte(dir)), false)
	attached, size, err := AttachLayer(detached, Backing{ours, "raw"})
	check(err)
	equal(t, size, 1<<20)
	write(layer, append(attached, whole[LayerHeaderSize:]...))
	equal(t, strings.Contains(qemuImg(t, "info", layer), "backing file: "+ours+"\nbacking file format: raw"), true)
	qemuImg(t, "check", layer)

	for says, hostile := range map[string][]byte{
		"names a backing file": whole, "names an external data file": made("-o", "data_file="+theirs),
		"devbox does not make": made("-o", "cluster_size=128k"), "not a qcow2 image": make([]byte, LayerHeaderSize),
	} {
		_, _, err := AttachLayer(hostile[:LayerHeaderSize], Backing{ours, "raw"})
		wantError(t, err, says)
	}
}
