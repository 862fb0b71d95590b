package registry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"

	"devbox/internal/ui"
)

// loginFiles are Podman's and Docker's, in the order in which Podman reads them.
func loginFiles() (files []string) {
	home, _ := os.UserHomeDir()
	if file := os.Getenv("REGISTRY_AUTH_FILE"); file != "" {
		files = append(files, file)
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		files = append(files, filepath.Join(dir, "containers", "auth.json"))
	} else {
		files = append(files, fmt.Sprintf("/run/containers/%d/auth.json", os.Getuid()))
	}
	return append(files,
		filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "containers", "auth.json"),
		filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker")), "config.json"))
}

// findLogin asks each file, or the credential helper that it names. It drops their errors, which quote the login.
func findLogin(ctx context.Context, host string) (login auth.Credential, err error) {
	for _, file := range loginFiles() {
		if _, err := os.Stat(file); err != nil {
			continue
		}
		store, err := credentials.NewStore(file, credentials.StoreOptions{})
		if err == nil {
			login, err = credentials.Credential(store)(ctx, host)
		}
		if err != nil {
			return login, ui.Errorf("the login for %s cannot be read from %s, or from the credential helper that it names", host, file).
				WithHint("check that the file is valid JSON and that the helper is installed, then log in again.")
		}
		if login != auth.EmptyCredential {
			break
		}
	}
	return login, nil
}
