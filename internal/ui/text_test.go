package ui

import (
	"testing"
)

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"café\t日本\n":                    "café\t日本\n",
		"\x1b[1;31mred\x1b[0m\x1b[?25l": "red",
		"\x1b]0;title\x07a":             "a",
		"\x1b]52;c;AAAA\x1b\\a":         "a",
		"a\x1bP1$r":                     "a",
		"\x1bca\x1b":                    "a",
		"a\rb\bc\x00\x7f\u009b":         "abc",
		"a\x9bb":                        "a\ufffdb",
	} {
		if got := Printable(text); got != want {
			t.Errorf("Printable(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestDidYouMean(t *testing.T) {
	known := []string{"memory", "cpus", "box", "box_checksum", "disk_size", "ip"}
	for typed, want := range map[string]string{
		"memroy": "memory", "MEMORY": "memory", "mem": "memory", "cpu": "cpus", "disksize": "disk_size", "disk": "disk_size",
		"bxo": "box", "network": "", "xy": "", "": "", "memory": "",
	} {
		if want != "" {
			want = `; did you mean "` + want + `"?`
		}
		if got := DidYouMean(typed, known); got != want {
			t.Errorf("DidYouMean(%q) = %q, want %q", typed, got, want)
		}
	}
}

func TestBytes(t *testing.T) {
	for n, want := range map[int64]string{0: "0B", 1023: "1023B", 512 << 20: "512MiB", 3 << 29: "1.5GiB", 1 << 50: "1024TiB"} {
		if got := Bytes(n); got != want {
			t.Errorf("Bytes(%d) = %s, want %s", n, got, want)
		}
	}
}

func TestLastLines(t *testing.T) {
	if got := LastLines("a\r\nb \r\n\r\n\x1b[0m\nc", 2); got != "b\nc" {
		t.Errorf("LastLines = %q", got)
	}
}
