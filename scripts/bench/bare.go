package main

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	bareName = "bench-bare"
	bareDisk = "/var/lib/libvirt/images/bench-bare.qcow2"
	bootWait = 5 * time.Minute
)

// bareDomain is a devbox machine's image, hardware and seed, booted with libvirt's own tools.
type bareDomain struct {
	b       *bench
	xmlPath string
	user    string
	disk    struct {
		Base   string `json:"backing-filename"`
		Format string `json:"backing-filename-format"`
		Size   int64  `json:"virtual-size"`
	}
}

// bareCopyOf describes a project's only machine, which must be halted and outlive the copy.
func (b *bench) bareCopyOf(project tool) (*bareDomain, error) {
	var status struct {
		Machines []struct {
			ID  string
			SSH struct{ User string }
		}
	}
	out, err := project.stdout("status", "--json")
	if err != nil {
		return nil, err
	}
	if json.Unmarshal([]byte(out), &status) != nil || len(status.Machines) != 1 {
		return nil, fmt.Errorf("the status does not show one machine:\n%s", out)
	}
	d := &bareDomain{b: b, xmlPath: filepath.Join(b.dir, "bare.xml"), user: status.Machines[0].SSH.User}
	if out, err = b.tool("virsh").stdout("dumpxml", "--inactive", status.Machines[0].ID); err != nil {
		return nil, err
	}
	text, root, err := disown(out)
	if err != nil {
		return nil, err
	}
	if out, err = b.tool("qemu-img").stdout("info", "--output=json", root); err != nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(out), &d.disk); err != nil {
		return nil, err
	}
	return d, os.WriteFile(d.xmlPath, []byte(text), 0o600)
}

var ownership = regexp.MustCompile(`(?s)<uuid>.*?</uuid>|<metadata>.*?</metadata>`)

// disown gives a domain's XML the bare name and root disk, and no identity. It also returns the former root disk.
func disown(domain string) (text, root string, err error) {
	var parsed struct {
		Name  string `xml:"name"`
		Disks []struct {
			File string `xml:"file,attr"`
		} `xml:"devices>disk>source"`
	}
	if xml.Unmarshal([]byte(domain), &parsed) != nil || len(parsed.Disks) != 2 {
		return "", "", fmt.Errorf("this is not a domain with a root disk and a seed:\n%s", domain)
	}
	root = parsed.Disks[0].File
	replacer := strings.NewReplacer("<name>"+parsed.Name+"</name>", "<name>"+bareName+"</name>", root, bareDisk)
	return replacer.Replace(ownership.ReplaceAllString(domain, "")), root, nil
}

// boot returns when cloud-init has finished. Its one login is both the wait and the command.
func (d *bareDomain) boot() error {
	port, err := freePort()
	if err != nil {
		return err
	}
	virsh := d.b.tool("virsh")
	login := d.b.tool("ssh").step("-F", "/dev/null", "-p", port, "-l", d.user, "-i", filepath.Join(d.b.devboxHome(), "insecure_key"),
		"-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "ConnectTimeout=10", "-o", "KexAlgorithms=curve25519-sha256",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
		"127.0.0.1", "until [ -e /run/cloud-init/result.json ]; do sleep 0.25; done")
	return inOrder(
		d.b.tool("qemu-img").step("create", "-f", "qcow2", "-b", d.disk.Base, "-F", d.disk.Format, bareDisk, strconv.FormatInt(d.disk.Size, 10)),
		virsh.step("create", d.xmlPath),
		func() error {
			// The monitor prints its errors, and succeeds.
			said, err := virsh.stdout("qemu-monitor-command", bareName, "--hmp", "hostfwd_add hostnet0 tcp:127.0.0.1:"+port+"-:22")
			if strings.TrimSpace(said) != "" {
				return errors.New("hostfwd_add: " + said)
			}
			return err
		},
		func() error { return d.b.retry(bootWait, 500*time.Millisecond, login) },
	)()
}

func (d *bareDomain) remove() error {
	return errors.Join(d.b.tool("virsh").run("destroy", bareName), os.Remove(bareDisk))
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}
