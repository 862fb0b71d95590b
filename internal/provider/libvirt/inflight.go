package libvirt

import (
	"encoding/xml"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/guest"
	"devbox/internal/state"
)

// libvirt carries out a call even if its caller has been killed, and a definition shows nowhere until it is done. It
// could land after the next command has cleared up. So a file beside the record marks each one that is unanswered.

// inFlightLimit is how long after it was sent a definition may still land. A slow one takes ten seconds.
const inFlightLimit = 30 * time.Second

// definition is the file that marks a request to define a domain or a network.
type definition string

func (j *job) domainDefinition() definition {
	return definition(filepath.Join(j.m.Dir, "defining-domain"))
}

func (j *job) networkDefinition(nic state.NIC) definition {
	return definition(filepath.Join(j.m.Dir, "defining-network-"+nic.Network))
}

// send marks the definition for as long as libvirt has not answered. Id tells the request from earlier ones.
func (d definition) send(call func(id string) error) error {
	id := state.NewID()
	if err := os.WriteFile(string(d), []byte(id), 0o600); err != nil {
		return err
	}
	err := call(id)
	if err == nil || refused(err) {
		_ = os.Remove(string(d)) // one that stays costs a short wait at most
	}
	return err
}

func (d definition) unanswered() bool {
	_, err := os.Stat(string(d))
	return err == nil
}

// await returns when an unanswered definition has landed, or no longer can.
func (s *session) await(d definition, landed func(id string) bool) error {
	info, err := os.Stat(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	id, err := os.ReadFile(string(d))
	if err != nil {
		return err
	}
	wait := s.task.Wait(earlierWork)
	defer wait.End()
	for time.Since(info.ModTime()).Abs() < inFlightLimit && !landed(string(id)) {
		if err := guest.Sleep(s.ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// requestMetadata carries a request's id in the domain, since one that is defined anew was there before.
func requestMetadata(id string) string {
	text, _ := xml.Marshal(struct {
		XMLName   xml.Name `xml:"request:id"`
		Namespace string   `xml:"xmlns:request,attr"`
		ID        string   `xml:",chardata"`
	}{Namespace: "urn:devbox:request", ID: id})
	return string(text)
}

func (j *job) awaitDomainDefinition() error {
	return j.await(j.domainDefinition(), func(id string) bool {
		dom, err := j.find()
		if err != nil {
			return false
		}
		text, _ := j.lv.DomainGetXMLDesc(dom, lv.DomainXMLInactive)
		return strings.Contains(text, id)
	})
}

// awaitDefinitions waits for all that a killed command may have asked for.
func (j *job) awaitDefinitions() error {
	for _, nic := range j.m.Spec.NICs {
		err := j.await(j.networkDefinition(nic), func(string) bool {
			_, err := j.lv.NetworkLookupByName(networkName(j.m.Stamp, nic.Network))
			return err == nil
		})
		if err != nil {
			return err
		}
	}
	return j.awaitDomainDefinition()
}
