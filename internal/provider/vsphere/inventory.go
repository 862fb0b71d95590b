package vsphere

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/vmware/govmomi/find"
	"github.com/vmware/govmomi/view"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/ui"
)

// mostShown bounds a list of names in a hint.
const mostShown = 12

// entity is something in vCenter's inventory.
type entity struct {
	ref  reference
	name string
}

// texts returns one text property of every object of a kind below root. The answer is
// not decoded into govmomi's structs, which panics when a network is of another subtype.
func (v *vcenter) texts(ctx context.Context, root reference, kind, property string) (map[reference]string, error) {
	container, err := view.NewManager(v.client).CreateContainerView(ctx, root, []string{kind}, true)
	if err != nil {
		return nil, err
	}
	defer func() { _ = container.Destroy(ctx) }()
	var objects []types.ObjectContent
	if err := container.Retrieve(ctx, []string{kind}, []string{property}, &objects); err != nil {
		return nil, err
	}
	texts := map[reference]string{}
	for _, object := range objects {
		for _, p := range object.PropSet {
			texts[object.Obj], _ = p.Val.(string)
		}
	}
	return texts, nil
}

// entities lists the objects of a kind below root, by name.
func (v *vcenter) entities(ctx context.Context, root reference, kind string) ([]entity, error) {
	names, err := v.texts(ctx, root, kind, "name")
	var all []entity
	for ref, name := range names {
		all = append(all, entity{ref, unescape(name)})
	}
	slices.SortFunc(all, func(a, b entity) int { return strings.Compare(a.name, b.name) })
	return all, err
}

// unescape undoes vCenter's spelling of slash, backslash and percent in names.
func unescape(name string) string {
	if plain, err := url.PathUnescape(name); err == nil {
		return plain
	}
	return name
}

// lookup finds what an attribute names. Unlike govmomi's finder it takes no character as a pattern.
func (v *vcenter) lookup(ctx context.Context, root reference, kind, attribute, name string) (entity, error) {
	all, err := v.entities(ctx, root, kind)
	if err != nil {
		return entity{}, err
	}
	return v.choose(ctx, all, attribute, name)
}

// choose takes the one entity with that name, or whose inventory path ends with it.
func (v *vcenter) choose(ctx context.Context, all []entity, attribute, name string) (entity, error) {
	suffix := "/" + strings.Trim(name, "/")
	var found []entity
	var paths []string
	for _, e := range all {
		if !strings.HasSuffix(suffix, "/"+e.name) {
			continue
		}
		path, err := find.InventoryPath(ctx, v.client, e.ref)
		if err != nil {
			return entity{}, err
		}
		if path = unescape(path); strings.HasSuffix(path, suffix) {
			found, paths = append(found, e), append(paths, path)
		}
	}
	switch len(found) {
	case 0:
		return entity{}, ui.Errorf("there is no %s %q%s", attribute, name, ui.DidYouMean(name, namesOf(all))).
			WithHint("this user can see: %s.", some(namesOf(all)))
	case 1:
		return found[0], nil
	}
	slices.Sort(paths)
	return entity{}, ui.Errorf("more than one %s is named %q", attribute, name).WithHint("give its path: %s.", some(paths))
}

// only takes the default for an attribute that is not set.
func only(all []entity, attribute string) (entity, error) {
	switch len(all) {
	case 0:
		return entity{}, ui.Errorf("this user can see no %s", attribute).WithHint("docs/vsphere.md lists the privileges needed.")
	case 1:
		return all[0], nil
	}
	return entity{}, ui.Errorf("there is more than one %s", attribute).WithHint("set %s to one of: %s.", attribute, some(namesOf(all)))
}

func (v *vcenter) datacenter(ctx context.Context) (entity, error) {
	all, err := v.entities(ctx, v.client.ServiceContent.RootFolder, "Datacenter")
	if err != nil {
		return entity{}, err
	}
	if v.config.datacenter == "" {
		return only(all, "datacenter")
	}
	return v.choose(ctx, all, "datacenter", v.config.datacenter)
}

func namesOf(all []entity) []string {
	var names []string
	for _, e := range all {
		names = append(names, e.name)
	}
	return slices.Compact(names)
}

func some(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	if len(names) > mostShown {
		names = append(names[:mostShown:mostShown], "and more")
	}
	return ui.Printable(strings.Join(names, ", "))
}
