package scenario

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"devbox/internal/provider"
	"devbox/internal/provider/fake"
)

// Each seed is a subtest, so `-run 'Random/^17$'` repeats one.
const seeds, killsForEachSeed = 50, 20

// In these, M is a machine, S a snapshot and F a new file.
var randomCommands = []string{
	"up M", "up M", "up M", "reload M", "provision M", "resume M", "halt M", "halt -f M", "suspend M", "rebuild -f M", "destroy -f M",
	"snapshot save S M", "snapshot save S -f M", "snapshot save S -f M", "snapshot restore S M", "snapshot restore S M",
	"snapshot delete S M", "package M made -f", "prune -f --running", "box prune -f", "status",
	"ssh M -c fake-write F", "ssh M -c fake-write F", "ssh M -c fake-write F", "ssh M -c fake-write F fake-sync",
}

func TestRandomCommandsWithAThousandKillsLoseNothing(t *testing.T) {
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			scenario(t, func(r *rig) { r.wander(rand.New(rand.NewPCG(uint64(seed), 0))) })
		})
	}
}

func (r *rig) wander(random *rand.Rand) {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	names := []string{"web", "db"}
	r.declare(fmt.Sprintf(`
		network "lab" {}
		machine "web" {
		  nic "lab" {}
		  %s
		}
		machine "db" {
		  warm_start = false
		  nic "lab" {}
		  %[1]s
		}`, provisioner))
	for kills, turn := 0, 0; kills < killsForEachSeed; turn++ {
		random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		line := strings.NewReplacer("M", names[0], "S", pick("a", "b"), "F", fmt.Sprint("file", turn)).Replace(pick(randomCommands...))
		f := randomFault(line, random)
		if r.modelled(line, f, names[0], names[1]).struck && f.mishap == killed {
			kills++
		}
		if vm := r.world.Named(names[0]); vm != nil && random.IntN(10) == 0 {
			r.meddle(vm, random)
		}
	}
	r.world.Full = false
	for _, name := range names {
		r.recover(name)
	}
}

// randomFault is mostly a kill. The commands that boot have far more points than the others.
func randomFault(line string, random *rand.Rand) fault {
	if strings.HasPrefix(line, "ssh") && random.IntN(4) > 0 {
		return fault{}
	}
	points := 16
	if slices.Contains([]string{"up", "reload", "rebuild", "package"}, strings.Fields(line)[0]) {
		points = 60
	}
	kinds := []mishap{fails, interrupted, killed, killed, killed, killed}
	return atNumber(kinds[random.IntN(len(kinds))], random.IntN(points))
}

// meddle does what happens behind devbox's back.
func (r *rig) meddle(vm *fake.VM, random *rand.Rand) {
	switch random.IntN(4) {
	case 0:
		if vm.Power == provider.Running {
			r.pause(vm.Name)
		}
	case 1:
		vm.PullPlug()
	case 2:
		clear(r.world.Images)
	}
	r.world.Full = random.IntN(4) == 0
	r.history = append(r.history, fmt.Sprintf("# meddled: %+v, full %v", vm, r.world.Full))
}
