package agent

import (
	"bufio"
	"context"
	"encoding/hex"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// GlanceEvery is how often the agent checks whether the guest's number of sockets has changed.
	GlanceEvery = 500 * time.Millisecond
	// lookEvery is after how many glances it reads the tables regardless: one socket may have come as another went.
	lookEvery = 10
	// mostListeners is far more than the host forwards.
	mostListeners = 10_000
)

// portWatch finds the TCP ports that the guest listens on.
type portWatch struct {
	proc string
	// programs holds the owner of each socket, by its inode, since finding one reads every process.
	programs map[string]string
}

func (w *portWatch) watch(ctx context.Context, changed func()) {
	var counts string
	var sockets map[string]Listener
	ticker := time.NewTicker(GlanceEvery)
	defer ticker.Stop()
	for glance := 0; ; glance++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		before := counts
		if counts = w.counts(); counts == before && glance%lookEvery != 0 {
			continue
		}
		if now := w.sockets(); sockets == nil || !maps.Equal(now, sockets) {
			sockets = now
			changed()
		}
	}
}

// counts is far cheaper to read than the tables, and changes with them.
func (w *portWatch) counts() (counts string) {
	for _, name := range []string{"net/sockstat", "net/sockstat6"} {
		text, _ := os.ReadFile(filepath.Join(w.proc, name)) // a guest may have no IPv6
		counts += string(text)
	}
	return counts
}

// sockets returns the listeners by their inodes.
func (w *portWatch) sockets() map[string]Listener {
	const address, state, user, inode, listening = 1, 3, 7, 9, "0A"
	found := map[string]Listener{}
	for _, table := range []string{"net/tcp", "net/tcp6"} {
		file, err := os.Open(filepath.Join(w.proc, table))
		if err != nil {
			continue
		}
		lines := bufio.NewScanner(file)
		lines.Scan() // the heading
		for lines.Scan() && len(found) < mostListeners {
			fields := strings.Fields(lines.Text())
			if len(fields) <= inode || fields[state] != listening { // the kernel lists those first
				break
			}
			uid, _ := strconv.Atoi(fields[user])
			found[fields[inode]] = Listener{Address: parseAddress(fields[address]), User: uid}
		}
		_ = file.Close()
	}
	return found
}

func parseAddress(text string) netip.AddrPort {
	host, portText, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(host)
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word) // amd64 and arm64 are little-endian
	}
	address, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}

func (w *portWatch) list(named bool) (listeners []Listener) {
	sockets := w.sockets()
	if named {
		w.findPrograms(sockets)
	}
	for inode, l := range sockets {
		l.Program = w.programs[inode]
		listeners = append(listeners, l)
	}
	slices.SortFunc(listeners, func(a, b Listener) int { return a.Address.Compare(b.Address) })
	return listeners
}

func (w *portWatch) findPrograms(sockets map[string]Listener) {
	before, unknown := w.programs, map[string]string{}
	w.programs = map[string]string{}
	for inode := range sockets {
		program, known := before[inode]
		w.programs[inode] = program
		if !known {
			unknown["socket:["+inode+"]"] = inode
		}
	}
	if len(unknown) == 0 {
		return
	}
	links, _ := filepath.Glob(filepath.Join(w.proc, "[0-9]*/fd/*")) // the pattern is valid
	for _, link := range links {
		process := filepath.Dir(filepath.Dir(link))
		target, _ := os.Readlink(link)
		if inode, wanted := unknown[target]; wanted && filepath.Base(process) != "1" { // init holds it for another program
			name, _ := os.ReadFile(filepath.Join(process, "comm"))
			w.programs[inode] = strings.TrimSpace(string(name))
			delete(unknown, target)
		}
	}
}
