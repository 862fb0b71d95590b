package proxmox

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// number is also a flag. Proxmox writes both now bare, now quoted, and an absent one as null or "".
type number int64

func (n *number) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	if text == "" || text == "null" {
		return nil
	}
	value, err := strconv.ParseFloat(text, 64)
	*n = number(value)
	return err
}

// node is a host of the cluster.
type node struct {
	Name   string `json:"node"`
	Status string `json:"status"`
	Used   number `json:"mem"`
	Memory number `json:"maxmem"`
}

func (n node) free() int64 { return int64(n.Memory) - int64(n.Used) }

// onlineNodes returns the nodes that are up, the one with the most free memory first.
func (s *session) onlineNodes(ctx context.Context) ([]node, error) {
	nodes, err := get[[]node](ctx, s, "/nodes", nil)
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return n.Status != "online" })
	slices.SortFunc(nodes, func(a, b node) int { return cmp.Or(cmp.Compare(b.free(), a.free()), cmp.Compare(a.Name, b.Name)) })
	return nodes, err
}

// storage is a storage as one node sees it.
type storage struct {
	Name    string `json:"storage"`
	Type    string `json:"type"`
	Content string `json:"content"`
	Active  number `json:"active"`
	Shared  number `json:"shared"`
	Free    number `json:"avail"`
}

// The content types.
const (
	diskContent   = "images"
	isoContent    = "iso"
	importContent = "import"
)

func (st storage) holds(content string) bool {
	return slices.Contains(strings.Split(st.Content, ","), content)
}

func (st storage) links() bool {
	return !slices.Contains([]string{"lvm", "iscsi", "iscsidirect"}, st.Type)
}

// The disk formats.
const qcow2, raw = "qcow2", "raw"

// format is that of a new disk, or "" for the storage's default. In a file that is raw, which rules out snapshots.
func (st storage) format(o *options) string {
	if o.fileFormat == "" && slices.Contains([]string{"dir", "nfs", "cifs", "glusterfs"}, st.Type) {
		return qcow2
	}
	return o.fileFormat
}

func (st storage) onlyRaw() bool {
	return slices.Contains([]string{"lvmthin", "rbd", "zfspool", "zfs", "iscsi", "iscsidirect", "btrfs"}, st.Type)
}

// newDisk is a drive's value that makes a volume of so many GiB.
func (st storage) newDisk(gib string, o *options) string {
	if format := st.format(o); format != "" {
		return st.Name + ":" + gib + ",format=" + format
	}
	return st.Name + ":" + gib
}

// storages returns a node's active storages, the emptiest first.
func (s *session) storages(ctx context.Context, node string) ([]storage, error) {
	all, err := get[[]storage](ctx, s, nodePath(node)+"/storage", nil)
	all = slices.DeleteFunc(all, func(st storage) bool { return st.Active == 0 })
	slices.SortFunc(all, func(a, b storage) int { return cmp.Or(cmp.Compare(b.Free, a.Free), cmp.Compare(a.Name, b.Name)) })
	return all, err
}

// bridges returns a node's bridges and SDN networks.
func (s *session) bridges(ctx context.Context, node string) ([]string, error) {
	found, err := get[[]struct{ Iface string }](ctx, s, nodePath(node)+"/network", params{"type": "any_bridge"})
	var names []string
	for _, bridge := range found {
		names = append(names, bridge.Iface)
	}
	slices.Sort(names)
	return names, err
}

// listing is a VM in the cluster's index. Its name and status lag by some seconds, and it has no description.
type listing struct {
	Type     string `json:"type"`
	ID       number `json:"vmid"`
	Node     string `json:"node"`
	Name     string `json:"name"`
	Tags     string `json:"tags"`
	Template number `json:"template"`
}

func (l listing) unnamed() bool { return l.Name == "" || l.Name == "VM "+strconv.Itoa(int(l.ID)) }

func (s *session) listings(ctx context.Context) ([]listing, error) {
	all, err := get[[]listing](ctx, s, "/cluster/resources", params{"type": "vm"})
	return slices.DeleteFunc(all, func(l listing) bool { return l.Type != "qemu" }), err
}

// taken reports whether any guest has the id, even one that this token may not see.
func (s *session) taken(ctx context.Context, id int) (bool, error) {
	_, err := get[number](ctx, s, "/cluster/nextid", params{"vmid": strconv.Itoa(id)})
	if says(err, "already exists") {
		return true, nil
	}
	return false, err
}

// volume names a disk or a file, as STORAGE:NAME.
type volume string

func (v volume) storage() string {
	name, _, _ := strings.Cut(string(v), ":")
	return name
}

func contentPath(node, storage string) string {
	return nodePath(node) + "/storage/" + url.PathEscape(storage) + "/content"
}

// removeFiles deletes the matching files of a content type from every storage of the online nodes.
// Deleting takes a stronger privilege than uploading, so a refusal is only reported.
func (s *session) removeFiles(ctx context.Context, content string, match func(name string) bool) error {
	nodes, err := s.onlineNodes(ctx)
	if err != nil {
		return err
	}
	done := map[string]bool{}
	for _, n := range nodes {
		storages, err := s.storages(ctx, n.Name)
		if err != nil {
			return err
		}
		for _, st := range storages {
			if !st.holds(content) || done[st.Name] {
				continue
			}
			done[st.Name] = st.Shared != 0
			if err := s.removeFrom(ctx, contentPath(n.Name, st.Name), content, match); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *session) removeFrom(ctx context.Context, path, content string, match func(name string) bool) error {
	return s.do(ctx, "removing uploaded files", func() error {
		files, err := get[[]struct{ VolID string }](ctx, s, path, params{"content": content})
		for _, f := range files {
			if _, name, _ := strings.Cut(f.VolID, "/"); !match(name) {
				continue
			}
			if err := s.run(ctx, http.MethodDelete, path+"/"+url.PathEscape(f.VolID), nil); denied(err) {
				s.task.Warnf("%s stays on the cluster: deleting it needs the privilege Datastore.Allocate", f.VolID)
			} else if err != nil {
				return err
			}
		}
		return err
	})
}
