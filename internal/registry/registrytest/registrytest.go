// Package registrytest runs Debian's docker-registry on loopback, for tests and benchmarks.
package registrytest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/crypto/bcrypt"
)

// The login of a secure registry.
const User, Password = "team", "registry-password-7f3a"

// Registry is a running one.
type Registry struct {
	// Host has the port too.
	Host string
	// Dir has its storage, its certificate ca.pem, and a config.json of Docker's with the login.
	Dir string

	process *exec.Cmd
}

// Start returns once it listens. A secure one has TLS and a password.
func Start(dir string, secure bool) (*Registry, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Registry{Host: free.Addr().String(), Dir: dir}
	config := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp:\n  addr: %s\n", dir, r.Host)
	if secure {
		config += fmt.Sprintf("  tls: {certificate: %q, key: %q}\nauth: {htpasswd: {realm: test, path: %q}}\n", r.CA(), dir+"/key.pem", dir+"/users")
		err = r.writeSecrets()
	}
	r.process = exec.Command("docker-registry", "serve", dir+"/config.yml")
	r.process.Env, r.process.SysProcAttr = []string{}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := errors.Join(err, free.Close(), os.WriteFile(dir+"/config.yml", []byte(config), 0o600)); err != nil {
		return nil, err
	}
	if err := r.process.Start(); err != nil {
		return nil, fmt.Errorf("%w; `make deps` installs it", err)
	}
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", r.Host); err == nil {
			return r, conn.Close()
		}
	}
	r.Stop()
	return nil, context.DeadlineExceeded
}

// Stop may be called more than once.
func (r *Registry) Stop() {
	_ = r.process.Process.Kill()
	_ = r.process.Wait()
}

// CA is the path of its certificate.
func (r *Registry) CA() string { return filepath.Join(r.Dir, "ca.pem") }

// Env is what a program needs to use a secure registry.
func (r *Registry) Env() []string {
	return []string{"SSL_CERT_FILE=" + r.CA(), "DOCKER_CONFIG=" + r.Dir}
}

// Blobs lists the files that hold all that has been pushed.
func (r *Registry) Blobs() []string {
	paths, _ := filepath.Glob(r.Dir + "/docker/registry/v2/blobs/sha256/*/*/data") // the pattern is valid
	return paths
}

// Logins is the text of a config.json or auth.json for one registry.
func Logins(host, password string) string {
	return fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte(User+":"+password)))
}

func (r *Registry) writeSecrets() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	hash, hashErr := bcrypt.GenerateFromPassword([]byte(Password), bcrypt.MinCost)
	return errors.Join(certificateErr, keyErr, hashErr,
		os.WriteFile(r.CA(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o644),
		os.WriteFile(r.Dir+"/key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600),
		os.WriteFile(r.Dir+"/users", fmt.Appendf(nil, "%s:%s\n", User, hash), 0o600),
		os.WriteFile(r.Dir+"/config.json", []byte(Logins(r.Host, Password)), 0o644))
}
