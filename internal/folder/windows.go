package folder

import (
	"io"

	"devbox/internal/guest"
)

// onWindows calls a function of templates/windows/copy.ps1. It either reads the input, or has an answer.
func onWindows(function, path string, input io.Reader) *guest.PowerShell {
	return &guest.PowerShell{Library: "copy", Script: guest.Call(function, path), Stdin: input, Encoded: input == nil}
}
