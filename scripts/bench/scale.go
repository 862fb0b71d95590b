package main

import (
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
)

const manyMachines = `network "lab" { cidr = "10.77.4.0/22" }
machine "node" {
  count  = %d
  groups = ["workers"]
  vars   = { number = count.number }
  nic "lab" { ip = cidrhost("10.77.4.0/22", 10 + count.number) }
  port "http" { guest = 80 }
  provision "shell" { inline = "echo ${self.name}" }
}`

// scale needs no guests: its machines are declared, and not created.
func (b *bench) scale() (rows []row) {
	measure := func(command string, machines int) *series {
		s := timings(fmt.Sprintf("%s, %d machines", command, machines))
		project, err := b.devbox(fmt.Sprintf(manyMachines, machines))
		if b.ok("devbox's project", err) {
			for range b.runs * quickRepeats {
				if !b.time(s, project.step(command)) {
					break
				}
			}
		}
		return s
	}
	for _, command := range []string{"validate", "plan", "status"} {
		rows = append(rows, row{"`" + command + "`, 500 machines not yet created", measure(command, 500), "50 machines", measure(command, 50), inLine})
	}
	return rows
}

const largeImageBytes = 2 << 30

// With SSH disabled, `up` does not wait for a guest that cannot boot.
const largeMachine = `machine "large" {
  box = "large"
  ssh { enabled = false }
}`

// memory measures once: the figure hardly varies, and each run moves gigabytes.
func (b *bench) memory() []row {
	imported, uploaded := &series{name: "box add, peak memory", format: megabytes}, &series{name: "up, peak memory", format: megabytes}
	rows := []row{
		{step: "Importing a 2 GiB image (`box add`)", ours: imported, goal: under(100e6, megabytes)},
		{step: "Uploading it to the pool (`up`)", ours: uploaded, goal: under(100e6, megabytes)},
	}
	log.Print("making a large image")
	image := filepath.Join(b.dir, "large.qcow2")
	defer os.Remove(image)
	if !b.ok("making the image", b.makeLargeImage(image, largeImageBytes)) {
		return rows
	}
	project, err := b.devbox(largeMachine)
	if b.ok("devbox's project", err) && b.peak(imported, project, "box", "add", "large", image) {
		defer b.clear(project)
		b.peak(uploaded, project, "up")
	}
	return rows
}

// peak records the most memory that a command takes.
func (b *bench) peak(s *series, project tool, args ...string) bool {
	p, err := project.finish(args...)
	if err != nil {
		return b.record(s, 0, err)
	}
	return b.record(s, p.peakBytes(), nil)
}

// makeLargeImage writes noise, so that no step can skip or compress any of it.
func (b *bench) makeLargeImage(path string, size int64) error {
	raw, err := os.CreateTemp(b.dir, "noise")
	if err != nil {
		return err
	}
	defer os.Remove(raw.Name())
	defer raw.Close()
	if _, err := io.CopyN(raw, rand.NewChaCha8([32]byte{}), size); err != nil {
		return err
	}
	return b.tool("qemu-img").run("convert", "-f", "raw", "-O", "qcow2", raw.Name(), path)
}
