package guest

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"strings"

	"devbox/templates"
)

// PowerShell is what a Command does in a Windows guest. The zero value does nothing.
type PowerShell struct {
	// Library names the file in templates/windows whose functions the Script calls.
	Library string
	// Script shows in the guest's process list. With its libraries it must fit the 8191 characters of a cmd.exe line.
	Script string
	// Stdin is for Copy-Input to read.
	Stdin io.Reader
	// Encoded means that the Script prints lines of base64, and that the Command's Stdout gets their bytes.
	Encoded bool
	// Joined sends standard error to the Command's Stdout too.
	Joined bool
}

// PowerShell takes typographic quotes for plain ones.
var powerShellQuoter = strings.NewReplacer("'", "''", "‘", "‘‘", "’", "’’", "‚", "‚‚", "‛", "‛‛")

// QuotePowerShell makes one PowerShell string of any text.
func QuotePowerShell(text string) string { return "'" + powerShellQuoter.Replace(text) + "'" }

// Call is PowerShell text that calls a function or a program with these words.
func Call(name string, words ...string) string {
	call := "& " + QuotePowerShell(name)
	for _, word := range words {
		call += " " + QuotePowerShell(word)
	}
	return call
}

// line means the same to cmd.exe and to PowerShell, either of which may be the login shell: its quoted part has no
// character that they expand. -EncodedCommand would be longer, and would turn errors into XML.
func (p PowerShell) line(interactive bool) string {
	var text strings.Builder
	for _, name := range []string{"base", p.Library} {
		if name == "" {
			continue
		}
		for line := range strings.Lines(templates.Windows(name)) {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				text.WriteString(line + "\n")
			}
		}
	}
	fmt.Fprintf(&text, "try {\n%s\n} catch { [Console]::Error.WriteLine($_.ToString()); exit 1 }\nexit $LASTEXITCODE", p.Script)
	flags := "-NonInteractive -InputFormat None "
	if interactive {
		flags = ""
	}
	return fmt.Sprintf(`powershell -NoProfile -ExecutionPolicy Bypass %s-Command `+
		`"Invoke-Expression ([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String('%s')))" ; exit $LASTEXITCODE`,
		flags, base64.StdEncoding.EncodeToString([]byte(text.String())))
}

// encodedLine is how many bytes go into one line of base64.
const encodedLine = 48 << 10

// encodeLines writes what Copy-Input reads. After an error the closing dot is missing.
func encodeLines(to io.Writer, from io.Reader) error {
	for block := make([]byte, encodedLine); ; {
		n, err := io.ReadFull(from, block)
		line := append(base64.StdEncoding.AppendEncode(nil, block[:n]), '\n')
		switch err {
		case nil:
			if _, err := to.Write(line); err != nil {
				return err
			}
		case io.EOF, io.ErrUnexpectedEOF:
			_, err := to.Write(append(line, ".\n"...))
			return err
		default:
			return err
		}
	}
}

// decodeLines is the reverse, for what a guest sends.
func decodeLines(to io.Writer, from io.Reader) error {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, 2*encodedLine)
	for lines.Scan() {
		data, err := base64.StdEncoding.AppendDecode(nil, bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if err != nil {
			return fmt.Errorf("the guest's shell printed %.80q; its profile must print nothing", lines.Bytes())
		}
		if _, err := to.Write(data); err != nil {
			return err
		}
	}
	return lines.Err()
}
