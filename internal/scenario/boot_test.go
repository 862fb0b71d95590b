package scenario

import (
	"testing"
	"time"

	"devbox/internal/provider/fake"
)

// Both kinds of first boot go through one workflow: that of a template, and that of a machine itself.
func eachFirstBoot(t *testing.T, attributes string, run func(*rig)) {
	for _, warm := range []string{"true", "false"} {
		t.Run("warm_start "+warm, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.declare("machine \"web\" {\nwarm_start = " + warm + "\n" + attributes + "\n}")
				run(r)
			})
		})
	}
}

func TestAGuestThatMakesProgressIsWaitedFor(t *testing.T) {
	eachFirstBoot(t, "", func(r *rig) {
		r.world.BootTime = 25 * time.Minute
		r.must("up")
	})
}

func TestABootTimeoutIsHardAndTheBootIsPickedUp(t *testing.T) {
	eachFirstBoot(t, `boot_timeout = "3m"`, func(r *rig) {
		r.world.BootTime = 5 * time.Minute
		r.exits(1, "up", "not ready after 3m", "`devbox up web` goes on waiting")
		r.exits(0, "status", "running")
		r.exits(0, "logs", fake.Banner)
		r.must("up")
		if r.world.FirstBoots != 1 {
			r.failf("there were %d first boots", r.world.FirstBoots)
		}
	})
}

func TestAStalledGuestIsReportedSoonWithItsConsole(t *testing.T) {
	eachFirstBoot(t, "", func(r *rig) {
		r.world.Stalled = true
		start := time.Now()
		r.exits(1, "up", "the guest has stalled", fake.Banner, "devbox logs web")
		if took := time.Since(start); took < time.Minute || took > 2*time.Minute {
			r.failf("it took %s", took)
		}
		r.exits(0, "logs", fake.Banner)
	})
}

func TestAWarmStartThatFailsAtAnyStepFallsBackOnAFullBoot(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		r.must("up", "destroy -f")
		goBack := r.bookmark()
		for _, f := range []fault{atPoint(fails, "RestoreImage", 1), atPoint(fails, "RestoreImage", 2), atPoint(fails, "Dial", 0)} {
			goBack()
			if result := r.cutShort("up", f); result.status != 0 || r.world.FirstBoots != 2 {
				r.failf("there was no full boot")
			}
		}
	})
}

func TestTroubleInTheCachesHousekeepingCostsNoMachine(t *testing.T) {
	scenario(t, func(r *rig) {
		r.declare(web)
		if result := r.cutShort("up", atPoint(fails, "SweepImages", 0)); result.status != 0 {
			r.failf("up failed")
		}
		r.wantRunning("web")
	})
}

func TestMachinesThatStartTogetherShareOneFirstBoot(t *testing.T) {
	scenario(t, func(r *rig) {
		r.world.BootTime = time.Minute
		r.declare(`machine "node" { count = 5 }`)
		r.exits(0, "up", "to finish with the warm image")
		if r.world.FirstBoots != 1 || len(r.world.VMs) != 5 {
			r.failf("%d machines had %d first boots", len(r.world.VMs), r.world.FirstBoots)
		}
	})
}

func TestImagesKeepToTheirLimitAndGoWithTheirBox(t *testing.T) {
	t.Setenv("DEVBOX_WARM_CACHE", "2GiB")
	scenarioAlone(t, func(r *rig) {
		for _, cpus := range []string{"1", "2", "3"} {
			r.declare(`machine "web" { cpus = ` + cpus + ` }`)
			r.must("rebuild -f")
		}
		if len(r.world.Images) != 2 {
			r.failf("there are %d images", len(r.world.Images))
		}
		r.must("destroy -f", "box prune -f")
		if len(r.world.Images) != 0 {
			r.failf("images outlive their box")
		}
	})
}
