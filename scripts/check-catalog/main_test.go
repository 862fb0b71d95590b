package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"devbox/internal/box"
	"devbox/internal/state"
	"devbox/internal/ui"
)

func TestCheckReportsEveryFault(t *testing.T) {
	sum := strings.Repeat("a", 64)
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"SUMS":     {Data: []byte(sum + "  good\n" + sum + "  gone\n" + sum + "  page\n")},
		"good":     {Data: []byte("QFI\xfb")},
		"unlisted": {Data: []byte("QFI\xfb")},
		"page":     {Data: []byte("<html>")},
	}))
	defer server.Close()
	var catalog strings.Builder
	var entries []box.CatalogEntry
	for _, name := range []string{"gone", "unlisted", "page", "good"} {
		fmt.Fprintf(&catalog, "box %q {\n arch \"arm64\" {\n url = %q\n checksum = %q\n }\n}\n", name, server.URL+"/"+name, server.URL+"/SUMS")
		entries = append(entries, box.CatalogEntry{Name: name, Archs: []string{"arm64"}})
	}
	home := state.HomeAt(t.TempDir())
	if err := os.WriteFile(filepath.Join(home.Config, "catalog.hcl"), []byte(catalog.String()), 0o600); err != nil {
		t.Fatal(err)
	}

	var said bytes.Buffer
	out := ui.New(strings.NewReader(""), io.Discard, &said)
	err := check(t.Context(), out, box.NewStore(home), entries)
	for _, want := range []string{"404", "does not list unlisted", "HTML"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is missing from %v", want, err)
		}
	}
	if got := strings.Count(said.String(), "arm64 ok"); got != 1 {
		t.Errorf("%d entries passed, want 1:\n%s", got, &said)
	}
	if err := check(t.Context(), out, box.NewStore(home), entries[3:]); err != nil {
		t.Error(err)
	}
}
