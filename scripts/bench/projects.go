package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Both tools' guests have this hardware. vagrant-libvirt takes CPU features only
// beside a named model, so it cannot express devbox's default for emulation.
const (
	cpus      = 2
	memoryMiB = 1024
	cpuModel  = "qemu64"
	boxName   = "bench"
)

const oneMachine = `machine "one" {}`

func devfile(body string) string {
	return fmt.Sprintf(`defaults {
  box    = %q
  cpus   = %d
  memory = %d
  libvirt {
    domain_type = "qemu"
    cpu_model   = %q
  }
}
%s
`, boxName, cpus, memoryMiB, cpuModel, body)
}

func vagrantfile(body string) string {
	return fmt.Sprintf(`Vagrant.configure("2") do |config|
  config.vm.box = %q
  config.vm.box_check_update = false
  config.vm.boot_timeout = 600
  config.vm.synced_folder ".", "/vagrant", disabled: true
  config.vm.provider :libvirt do |libvirt|
    libvirt.cpus = %d
    libvirt.memory = %d
    libvirt.driver = "qemu"
    libvirt.cpu_mode = "custom"
    libvirt.cpu_model = %q
  end
%s
end
`, boxName, cpus, memoryMiB, cpuModel, body)
}

// devbox returns a new project whose box has been added.
func (b *bench) devbox(body string) (tool, error) {
	if err := b.devboxReady(); err != nil {
		return tool{}, err
	}
	return b.project(b.binary, "Devfile.hcl", devfile(body))
}

func (b *bench) addDevboxBox() error {
	log.Print("adding devbox's box")
	return b.tool(b.binary).run("box", "add", boxName, filepath.Join(b.images, "bookworm.qcow2"))
}

// warmRecords returns the files without which devbox has no warm image.
func (b *bench) warmRecords() []string {
	paths, _ := filepath.Glob(filepath.Join(b.devboxHome(), "cache", "libvirt-*", "image-*.json")) // the pattern is valid
	return slices.DeleteFunc(paths, func(path string) bool {
		text, _ := os.ReadFile(path)
		return !strings.Contains(string(text), `"kind": "warm image"`)
	})
}

// usedDevbox returns a new project whose box has been used before.
func (b *bench) usedDevbox(body string) (tool, error) {
	if len(b.warmRecords()) == 0 {
		log.Print("using devbox's box once")
		first, err := b.devbox(oneMachine)
		if err != nil {
			return tool{}, err
		}
		defer b.clear(first)
		if err := first.run("up"); err != nil {
			return tool{}, err
		}
	}
	return b.devbox(body)
}

// vagrant returns a new project whose box is in the pool.
func (b *bench) vagrant(body string) (tool, error) {
	if err := b.vagrantReady(); err != nil {
		return tool{}, err
	}
	return b.project("vagrant", "Vagrantfile", vagrantfile(body))
}

func (b *bench) addVagrantBox() error {
	log.Print("adding Vagrant's box")
	virsh := b.tool("virsh")
	if virsh.run("pool-info", "default") != nil {
		if err := virsh.run("pool-create-as", "default", "dir", "--target", "/var/lib/libvirt/images"); err != nil {
			return err
		}
	}
	if err := b.tool("vagrant").run("box", "add", "--name", boxName, filepath.Join(b.images, "vagrant.box")); err != nil {
		return err
	}
	// Only `up` uploads a box. With a machine type that does not exist it stops right after, which spares a boot.
	upload, err := b.project("vagrant", "Vagrantfile", vagrantfile(`  config.vm.provider(:libvirt) { |libvirt| libvirt.machine_type = "upload-only" }`))
	if err != nil {
		return err
	}
	defer b.clear(upload)
	stopped := upload.run("up")
	volumes, err := virsh.stdout("vol-list", "default")
	if err == nil && !strings.Contains(volumes, "_vagrant_box_image_") {
		return errors.Join(errors.New("the box did not reach the pool"), stopped)
	}
	return err
}

// destroy removes a project's machines. If that fails it stops the lab's guests, so that they slow nothing else.
func (t tool) destroy() error {
	err := t.run("destroy", "-f")
	if err != nil {
		virsh := t.b.tool("virsh")
		running, listErr := virsh.stdout("list", "--uuid")
		err = errors.Join(err, listErr)
		for id := range strings.FieldsSeq(running) {
			err = errors.Join(err, virsh.run("destroy", id))
		}
	}
	return err
}

func (b *bench) clear(project tool) { b.ok("destroy", project.destroy()) }

func (t tool) upPrepared() error { return t.runPrepared("up") }

// runPrepared is run for a box that has been used before. It fails if either tool says that it had to prepare the box.
func (t tool) runPrepared(args ...string) error {
	p, err := t.finish(args...)
	if err != nil {
		return err
	}
	for _, sign := range []string{"full boot", "box uploaded", "Uploading base box"} {
		if strings.Contains(p.output(), sign) {
			return p.blame(fmt.Errorf("it says %q, so this is not the step to be measured", sign))
		}
	}
	return nil
}
