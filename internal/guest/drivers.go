package guest

import (
	"context"
	"slices"
	"strings"
)

// The file systems through which a host folder can be mounted.
const (
	Virtiofs = "virtiofs"
	NineP    = "9p"
)

// missingDriversScript counts the modules of every installed kernel, since the next boot may use another.
// Where it finds no list of modules, it cannot tell.
const missingDriversScript = `set -- /lib/modules/*/modules.dep /lib/modules/*/modules.builtin
[ -r "$1" ] || exit 0
for driver in virtiofs 9p; do
	grep -qw "$driver" /proc/filesystems || grep -qs "/$driver\.ko" "$@" || echo "$driver"
done`

// MissingDrivers returns the file systems for a mount that the guest is sure to lack.
func MissingDrivers(ctx context.Context, r Runner) ([]string, error) {
	var out tail
	if err := r.Run(ctx, Command{Script: missingDriversScript, Stdout: &out}); err != nil {
		return nil, err
	}
	said := strings.Fields(out.all())
	return slices.DeleteFunc([]string{Virtiofs, NineP}, func(driver string) bool { return !slices.Contains(said, driver) }), nil
}
