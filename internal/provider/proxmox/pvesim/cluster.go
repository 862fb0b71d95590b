package pvesim

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func (s *Server) version(*request) (any, error) { return object{"version": s.options.Version}, nil }

// AllPrivileges is every privilege that matters.
func AllPrivileges() []string {
	return strings.Fields(`VM.Allocate VM.Audit VM.Clone VM.Console VM.PowerMgmt VM.Snapshot VM.GuestAgent.Audit VM.Monitor
		VM.Config.CDROM VM.Config.Cloudinit VM.Config.CPU VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options
		Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit Pool.Audit SDN.Use Sys.Audit`)
}

func (s *Server) permissions(r *request) (any, error) {
	path, names := cmp.Or(r.params["path"], "/"), AllPrivileges()
	if s.options.Privileges != nil {
		names = s.options.Privileges(path)
	}
	granted := object{}
	for _, name := range names {
		granted[name] = 1
	}
	return object{path: granted}, nil
}

func (s *Server) listPools(*request) (any, error) { return []object{{"poolid": Pool}}, nil }

func (s *Server) listNodes(*request) (any, error) {
	var list []object
	for _, n := range s.nodes {
		if n.offline {
			list = append(list, object{"node": n.name, "status": "offline"})
		} else {
			list = append(list, object{"node": n.name, "status": "online", "maxmem": int64(64) << 30, "mem": (64 - n.free) << 30})
		}
	}
	return list, nil
}

// indexLag is how many listings pass before a new VM's name shows.
const indexLag = 3

func (s *Server) resources(*request) (any, error) {
	list := []object{{"type": "lxc", "vmid": containerID, "node": "pve1"}}
	for _, id := range slices.Sorted(maps.Keys(s.vms)) {
		m := s.vms[id]
		entry := object{"type": "qemu", "vmid": id, "node": m.node, "status": "unknown", "tags": m.config["tags"]}
		if m.indexed++; m.indexed > indexLag && !s.node(m.node).offline {
			entry["name"], entry["status"], entry["template"] = m.config["name"], m.status(), flag(m.config["template"] == "1")
		}
		if !m.hidden {
			list = append(list, entry)
		}
	}
	return list, nil
}

// containerID is taken by a container, which shares the ids of VMs.
const containerID = 100

func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}

func (s *Server) taken(id int) bool { return id == containerID || s.vms[id] != nil }

func (s *Server) nextID(r *request) (any, error) {
	id, err := strconv.Atoi(r.params["vmid"])
	if err != nil {
		for id = 100; s.taken(id); {
			id++
		}
	}
	if s.taken(id) {
		return nil, badParameter("vmid", fmt.Sprintf("VM %d already exists", id))
	}
	return strconv.Itoa(id), nil
}

func (s *Server) listStorages(*request) (any, error) {
	var list []object
	for _, st := range s.storages {
		list = append(list, object{"storage": st.name, "type": st.kind, "content": st.content, "active": 1, "shared": flag(st.shared), "avail": st.free << 30})
	}
	return list, nil
}

func (s *Server) networks(r *request) (any, error) {
	var list []object
	for _, name := range s.node(r.node).bridges {
		list = append(list, object{"iface": name, "type": "bridge"})
	}
	return list, nil
}

func (s *Server) content(r *request) (any, error) {
	list := []object{}
	prefix := r.PathValue("storage") + ":" + r.params["content"]
	for key := range s.files {
		if strings.HasPrefix(key.volume, prefix) && key == s.fileKey(r.node, key.volume) {
			list = append(list, object{"volid": key.volume})
		}
	}
	return list, nil
}

var unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9_.-]`)

func (s *Server) upload(r *request) (any, error) {
	fields, name, err := parts(r)
	if err != nil {
		return nil, err
	}
	st, content, data := s.storage(r.PathValue("storage")), fields["content"], []byte(fields["filename"])
	extensions := map[string][]string{"iso": {".iso", ".img"}, "import": {".ova"}}
	if s.atLeast("8.4") {
		extensions["import"] = []string{".ova", ".qcow2", ".raw", ".vmdk"}
	}
	switch {
	case !slices.Contains(extensions[content], path.Ext(name)):
		return nil, badParameter("filename", "wrong file extension")
	case st == nil || !strings.Contains(st.content, content):
		return nil, fmt.Errorf("storage '%s' does not support '%s' content", r.PathValue("storage"), content)
	}
	return s.spawn(r, func() error {
		s.work(Upload)
		if sum := fmt.Sprintf("%x", sha256.Sum256(data)); fields["checksum"] != "" && fields["checksum"] != sum {
			return fmt.Errorf("checksum mismatch: got '%s' != expect '%s'", sum, fields["checksum"])
		}
		s.files[s.fileKey(r.node, st.name+":"+content+"/"+unsafeInName.ReplaceAllString(name, "_"))] = data
		return nil
	})
}

// parts reads an upload, whose parts Proxmox takes in one order only.
func parts(r *request) (fields map[string]string, filename string, err error) {
	_, media, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	reader := multipart.NewReader(bytes.NewReader(r.body), media["boundary"])
	fields = map[string]string{}
	for expected := []string{"content", "checksum-algorithm", "checksum", "filename"}; len(expected) > 0; {
		part, err := reader.NextPart()
		if err != nil {
			return nil, "", badParameter("filename", "property is missing and it is not optional")
		}
		i := slices.Index(expected, part.FormName())
		if i < 0 || len(fields) == 0 && i > 0 {
			return nil, "", errors.New("wrong field '" + part.FormName() + "' for file upload, expected '" + expected[0] + "'")
		}
		data, err := io.ReadAll(part)
		if err != nil {
			return nil, "", err
		}
		fields[part.FormName()], filename, expected = string(data), part.FileName(), expected[i+1:]
	}
	return fields, filename, nil
}

func (s *Server) deleteFile(r *request) (any, error) {
	return s.spawn(r, func() error {
		s.work(DeleteFile)
		delete(s.files, s.fileKey(r.node, r.PathValue("volume")))
		return nil
	})
}
