// Package templates embeds the starter Devfile, the shells' completion scripts and the scripts that run in guests.
package templates

import (
	"embed"
	"regexp"
)

// Starter is the Devfile that `devbox init` writes.
//
//go:embed Devfile.hcl
var Starter string

//go:embed guest/*.sh
var guest embed.FS

var commentOrBlank = regexp.MustCompile(`(?m)^ *(#.*)?\n`)

// Guest returns a library of shell functions from guest/, by its name without the ending, and without its comments.
func Guest(name string) string {
	text, err := guest.ReadFile("guest/" + name + ".sh")
	if err != nil {
		panic(err) // names are constants
	}
	return commentOrBlank.ReplaceAllString(string(text), "")
}

//go:embed windows/*.ps1
var windows embed.FS

// Windows returns a library of PowerShell functions from windows/, by its name without the ending.
func Windows(name string) string {
	text, err := windows.ReadFile("windows/" + name + ".ps1")
	if err != nil {
		panic(err) // names are constants
	}
	return string(text)
}

//go:embed completion
var completion embed.FS

// Completion returns the completion script for a shell, if there is one.
func Completion(shell string) (script string, ok bool) {
	text, err := completion.ReadFile("completion/" + shell)
	return string(text), err == nil
}
