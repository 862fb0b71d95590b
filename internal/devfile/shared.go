package devfile

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"devbox/internal/ui"
)

// SharedCacheVariable beats the shared_cache block. If it is set and empty, there is no shared cache.
const SharedCacheVariable = "DEVBOX_SHARED_CACHE"

// SharedCache is where a team keeps its checkpoints.
type SharedCache struct {
	// URL is a registry's address or a folder's absolute path. It is empty if there is none.
	URL string
	// Block is nil if the URL comes from the environment.
	Block *Block
}

func (l *loader) sharedCache(top *Block) {
	b := top.Child("shared_cache")
	cache := SharedCache{strings.TrimSpace(b.String("url", "")), b}
	if len(top.childrenOf("shared_cache", 0)) > 0 {
		b.Require("url")
	}
	if text, set := os.LookupEnv(SharedCacheVariable); set {
		cache = SharedCache{URL: strings.TrimSpace(text)}
	}
	if path := strings.TrimPrefix(cache.URL, "file://"); path != "" && !strings.Contains(path, "://") {
		cache.URL = resolve(top.dir, path)
	}
	l.file.SharedCache = cache
}

// FaultInSharedCache reports what is wrong with the URL, wherever that is set.
func (f *File) FaultInSharedCache(err error) {
	if b := f.SharedCache.Block; b != nil {
		b.Faultf("url", "url: %v", err).Hint = ui.HintOf(err)
	} else {
		f.root.report.addf(hcl.Range{}, "", "%s: %v", SharedCacheVariable, err).Hint = ui.HintOf(err)
	}
}

// A Devfile may be read in a mirror: a folder that has the files which git tracks, each under its whole path.
// Whatever comes from outside it counts as sensitive.
type mirror string

// find returns the original of a file that the mirror lacks.
func (m mirror) find(path string) string {
	if original, inside := strings.CutPrefix(path, string(m)+"/"); m != "" && inside && isMissing(path) {
		return "/" + original
	}
	return path
}

func (m mirror) isOutside(path string) bool {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return m != "" && !strings.HasPrefix(path, string(m)+"/")
}

// fromOutside is for a value that is in no file of the project.
func (m mirror) fromOutside(value cty.Value) cty.Value {
	if m == "" {
		return value
	}
	return value.Mark(sensitiveMark{})
}

// Mirror is that of the Options.
func (f *File) Mirror() string { return string(f.root.report.files.mirror) }

// IsPrivate reports whether a path leads out of the Mirror, if there is one.
func (f *File) IsPrivate(path string) bool { return f.root.report.files.mirror.isOutside(path) }
