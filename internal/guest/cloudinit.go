package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"devbox/internal/ui"
)

// CloudInit is how cloud-init ended.
type CloudInit struct {
	Ran      bool
	Warnings []string // what makes `cloud-init status` exit 2; the guest is still ready
}

type cloudInitStage struct {
	Errors      []string            `json:"errors"`
	Recoverable map[string][]string `json:"recoverable_errors"`
}

type cloudInitStatus struct {
	V1 struct {
		Local  cloudInitStage `json:"init-local"`
		Init   cloudInitStage `json:"init"`
		Config cloudInitStage `json:"modules-config"`
		Final  cloudInitStage `json:"modules-final"`
	} `json:"v1"`
}

var endedBySignal = regexp.MustCompile(`SIGTERM|SystemExit|sys\.exit`)

// AwaitCloudInit waits until cloud-init has finished or ctx ends. Its errors come with the failing part of its output.
func AwaitCloudInit(ctx context.Context, r Runner) (CloudInit, error) {
	out, err := newScript("cloud-init").call("await_cloud_init").notOnWindows().output(ctx, r, false)
	if err != nil || out == "" {
		return CloudInit{}, err
	}
	var status cloudInitStatus
	if err := json.Unmarshal([]byte(out), &status); err != nil {
		return CloudInit{}, fmt.Errorf("cloud-init's status cannot be read: %w", err)
	}
	result := CloudInit{Ran: true}
	var failures []string
	for _, stage := range []cloudInitStage{status.V1.Local, status.V1.Init, status.V1.Config, status.V1.Final} {
		failures = append(failures, stage.Errors...)
		for _, warning := range stage.Recoverable["WARNING"] {
			if warning = ui.Printable(warning); !slices.Contains(result.Warnings, warning) {
				result.Warnings = append(result.Warnings, warning)
			}
		}
	}
	if len(failures) == 0 {
		return result, nil
	}
	if slices.ContainsFunc(failures, endedBySignal.MatchString) {
		if health, err := BootHealth(ctx, r); err != nil || health.Shutdown != NoShutdown {
			return CloudInit{}, ErrLost // one of its own commands reboots the guest
		}
	}
	log, _ := newScript("cloud-init").call("show_cloud_init").output(ctx, r, true)
	return result, ui.Errorf("cloud-init failed: %s", strings.Join(failures, "; ")).WithDetail(log)
}

// AddLoggedWarnings adds those that only the log has: of an older cloud-init, and from before a reboot.
func (c *CloudInit) AddLoggedWarnings(ctx context.Context, r Runner) {
	out, _ := newScript("cloud-init").call("show_warnings").output(ctx, r, true) // they are only advice
	for line := range strings.Lines(ui.Printable(out)) {
		line = strings.TrimSpace(line)
		if !slices.ContainsFunc(c.Warnings, func(known string) bool { return strings.Contains(known, line) }) {
			c.Warnings = append(c.Warnings, line)
		}
	}
}

// AwaitCloudInitExit returns once cloud-init has asked for any reboot that it is going to.
func AwaitCloudInitExit(ctx context.Context, r Runner) (Health, error) {
	return askHealth(ctx, r, newScript("cloud-init", "checkup").call("await_cloud_init_exit").call("report_boot"))
}
