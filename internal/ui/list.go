package ui

import (
	"slices"
	"strings"
)

// List joins names for a sentence, and cuts a long list short.
func List(names []string) string {
	const most = 8
	if len(names) > most {
		names = append(slices.Clone(names[:most]), "others")
	}
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " and " + names[len(names)-1]
}
