package state

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"
)

// Key is a key pair in OpenSSH's forms.
type Key struct {
	Private string // PEM
	Public  string // "ssh-ed25519 AAAA…"
}

// NewKey makes an Ed25519 key that is stored nowhere yet.
func NewKey() (Key, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return Key{}, err
	}
	return keyOf(private)
}

// NewHostKey makes one of another type than NewKey does, which a guest can serve beside that.
func NewHostKey() (Key, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Key{}, err
	}
	return keyOf(private)
}

// DeriveKey gives the same key to all who know a text.
func DeriveKey(text string) (Key, error) {
	seed := sha256.Sum256([]byte(text))
	return keyOf(ed25519.NewKeyFromSeed(seed[:]))
}

func keyOf(private crypto.PrivateKey) (Key, error) {
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return Key{}, err
	}
	return parseKey(pem.EncodeToMemory(block))
}

// EnsureKey returns the key at path, making and saving it first if there is none.
func EnsureKey(path string) (Key, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		var key Key
		if key, err = NewKey(); err == nil {
			err = createOnce(path, []byte(key.Private))
		}
		if err == nil {
			data, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return Key{}, err
	}
	key, err := parseKey(data)
	if err != nil {
		return Key{}, fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	return key, nil
}

func parseKey(private []byte) (Key, error) {
	signer, err := ssh.ParsePrivateKey(private)
	if err != nil {
		return Key{}, err
	}
	return Key{Private: string(private), Public: PublicText(signer.PublicKey())}, nil
}

// PublicText writes a public key as in authorized_keys, with no comment or newline.
func PublicText(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// InsecureKeyPath is the key that all this user's new machines accept until first contact.
func (h Home) InsecureKeyPath() string { return filepath.Join(h.Data, "insecure_key") }
