//go:build guests

package e2e

import (
	"errors"
	"strings"
	"testing"
)

// Go starts tests in the order of their files, and holds parallel ones back until the others have ended. So the warm
// image that the parallel tests share is made here, while the tests that boot no system use the other core.
func TestTwoProjectsMakeOneWarmImage(t *testing.T) {
	const making = "making this box's warm image"
	first := newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	second := newProject(t, tester, "bookworm.qcow2", `machine "web" {}`)
	firstUp, secondUp := first.command(binary, "up"), second.command(binary, "up")
	firstSaid := first.background(firstUp)
	eventually(t, "the warm image to be begun", func() bool { return strings.Contains(firstSaid(), making) })
	secondSaid := second.background(secondUp)

	t.Parallel()
	ended := errors.Join(firstUp.Wait(), secondUp.Wait())
	has(t, firstSaid(), "restored from warm image", `web +ready`)
	has(t, secondSaid(), "waiting for another devbox command", "restored from warm image", `web +ready`)
	lacks(t, secondSaid(), making)
	check(t, ended) // last, since their output says more
	first.destroyAll()
	second.destroyAll()
}
