package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"time"
)

const firstUseStep = "New machine, first use of the box, until a command has run"

func (b *bench) first() []row {
	b.firstUse = timings("devbox up, first use")
	plain, lateness := timings("bare libvirt boot"), timings("cold up after cloud-init")
	rows := []row{
		{firstUseStep, b.firstUse, "bare libvirt boot", plain, goal{"within 10% plus 5 s", func(ours, theirs float64) bool { return ours <= theirs*1.1+5 }}},
		{step: "From cloud-init's finish until a cold `up` returns", ours: lateness, goal: under(2, seconds)},
	}

	// This machine puts the base in the pool, and lends the bare boot its hardware and its seed.
	cold, err := b.devbox(`machine "cold" { warm_start = false }`)
	if !b.ok("devbox's project", err) {
		return rows
	}
	defer b.clear(cold)
	log.Print("booting a machine with warm_start = false")
	if !b.ok("cold up", cold.run("up")) {
		return rows
	}
	late, err := sinceCloudInit(cold, time.Now())
	b.record(lateness, late, err)
	if !b.ok("halt", cold.run("halt", "-f")) {
		return rows
	}
	bare, err := b.bareCopyOf(cold)
	b.ok("copying the domain", err)

	for range b.runs {
		if bare != nil && !plain.failed {
			b.time(plain, bare.boot)
			b.ok("removing the bare domain", bare.remove())
		}
		b.useFirst()
	}
	return rows
}

func (b *bench) useFirst() {
	project, err := b.devbox(oneMachine)
	for _, record := range b.warmRecords() {
		err = errors.Join(err, os.Remove(record))
	}
	if err != nil {
		b.record(b.firstUse, 0, err)
		return
	}
	defer b.clear(project)
	b.time(b.firstUse, inOrder(project.step("up"), project.step("ssh", "-c", "true"), func() error {
		if len(b.warmRecords()) == 0 {
			return errors.New("it left no record of a warm image")
		}
		return nil
	}))
}

// sinceCloudInit returns how many seconds before a moment cloud-init finished. It needs no agreement
// between the clocks: cloud-init notes the uptime at which it finished.
func sinceCloudInit(project tool, moment time.Time) (float64, error) {
	out, err := project.stdout("ssh", "-c",
		`read -r finished rest </var/lib/cloud/instance/boot-finished && read -r now rest </proc/uptime && echo "$finished $now"`)
	passed := time.Since(moment).Seconds()
	if err != nil {
		return 0, err
	}
	var finished, now float64
	if _, err := fmt.Sscan(out, &finished, &now); err != nil {
		return 0, fmt.Errorf("the uptimes %q cannot be read: %w", out, err)
	}
	return now - passed - finished, nil
}
