package guest

import (
	"context"
	"encoding/json"
	"fmt"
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

// AwaitCloudInit waits until cloud-init has finished or ctx ends. Its errors come with the failing part of its output.
func AwaitCloudInit(ctx context.Context, r Runner) (CloudInit, error) {
	out, err := newScript("cloud-init").call("await_cloud_init").output(ctx, r, false)
	// A login script may have printed something first.
	start := strings.IndexByte(out, '{')
	if err != nil || start < 0 {
		return CloudInit{}, err
	}
	var status cloudInitStatus
	if err := json.NewDecoder(strings.NewReader(out[start:])).Decode(&status); err != nil {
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
	log, _ := newScript("cloud-init").call("show_cloud_init").output(ctx, r, true)
	return result, ui.Errorf("cloud-init failed: %s", strings.Join(failures, "; ")).WithDetail(log)
}
