package folder

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
)

// A listing is what sync.sh's scan prints. A guest has to stat every file for it, which
// is most of the time of a two-way sync that finds nothing. So for a large tree two finds
// share the work, and a half is only sent if it differs from the host's copy of it.

// largeTree is the number of entries from which that pays.
const largeTree = 2000

// listGuest returns the listing of all that is at and below some names.
func (p *plan) listGuest(sh *shell, names []string) ([]byte, error) {
	tests := p.tree.filter.findTests()
	// The last look at a guest must not depend on room for the halves.
	if names[0] == "." && len(p.record.entries) >= largeTree && !p.Last {
		if listing, err := p.listInHalves(sh, tests); listing != nil || err != nil {
			return listing, err
		}
	}
	starts := make([]string, len(names))
	for i, name := range names {
		starts[i] = dotted(name)
	}
	words, _ := inline(starts)
	return sh.ask("scan" + words + skipping(tests))
}

// firstHalf holds the last characters of the names of the folders that the first find takes.
const firstHalf = "02468acegikmoqsuwy"

// splitDepth returns the depth at which the folders divide the record's entries most evenly.
func (r *record) splitDepth() int {
	const deepest = 4
	var load [deepest][2]int
	for name := range r.entries {
		for depth := range load {
			folder, rest, isBelow := strings.Cut(name, "/")
			first := isBelow && strings.Contains(firstHalf, folder[len(folder)-1:])
			if first || !isBelow {
				load[depth][0]++
			}
			if !first {
				load[depth][1]++
			}
			name = rest
		}
	}
	best := 0
	for depth, both := range load {
		if max(both[0], both[1]) < max(load[best][0], load[best][1]) {
			best = depth
		}
	}
	return best + 1
}

// sumInLine finds what md5sum prints before a path, which may have any character.
var sumInLine = regexp.MustCompile(`(?m)^\\?([0-9a-f]{32,}) `)

// listInHalves returns nil if the guest has no room for them.
func (p *plan) listInHalves(sh *shell, tests string) (listing []byte, err error) {
	at := "." + strings.Repeat("/*", p.record.splitDepth())
	half := func(number int, not string) string {
		otherHalf := fmt.Sprintf(` -o -path '%s' ! -path '%[1]s/*' %s -name '*[%s]'`, at, not, firstHalf)
		return fmt.Sprintf(`scan .%s >"${half}%d"`, skipping(tests+otherHalf), number)
	}
	output, err := sh.ask(half(0, "!") + " & " + half(1, "") + `; wait $!; sum_halves`)
	sums := sumInLine.FindAllSubmatch(output, -1)
	if err != nil || len(sums) != 2 {
		return nil, err
	}
	for number := range 2 {
		// The sum comes last, so that a copy which was cut short has none.
		sum, copyPath := sums[number][1], fmt.Sprintf("%s.half%d", p.cache.path, number)
		kept, _ := os.ReadFile(copyPath)
		text, isCurrent := bytes.CutSuffix(kept, sum)
		if !isCurrent {
			if text, err = sh.ask(fmt.Sprintf(`cat "${half}%d"`, number)); err != nil {
				return nil, err
			}
			_ = os.WriteFile(copyPath, append(text, sum...), 0o600) // It only saves time.
		}
		listing = append(listing, text...)
	}
	return listing, nil
}
