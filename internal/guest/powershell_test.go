package guest

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
)

func TestPowerShellLineSuitsEitherLoginShell(t *testing.T) {
	// Inside the double quotes there is nothing that cmd.exe or PowerShell expands.
	inert := regexp.MustCompile(`^powershell [-\w ]+"[^"$%^!` + "`" + `]+" ; exit \$LASTEXITCODE$`)
	longPath := strings.Repeat(`it's "100%" $é\`, 20)
	for _, library := range []string{"", "copy", "login", "run"} {
		if line := (PowerShell{Library: library, Script: Call("f", longPath)}).line(false); !inert.MatchString(line) || len(line) > 8000 {
			t.Errorf("with library %q, the line has %d characters: %s", library, len(line), line)
		}
	}
}

func TestLinesOfBase64(t *testing.T) {
	for _, size := range []int{0, 1, encodedLine, 2*encodedLine + 1} {
		data := bytes.Repeat([]byte{0xff}, size)
		var sent, received bytes.Buffer
		must(t, encodeLines(&sent, bytes.NewReader(data)))
		lines, whole := strings.CutSuffix(sent.String(), "\n.\n")
		must(t, decodeLines(&received, strings.NewReader("\ufeff"+strings.ReplaceAll(lines, "\n", "\r\n"))))
		if !whole || !bytes.Equal(received.Bytes(), data) {
			t.Errorf("%d bytes came back as %d; the closing dot: %v", size, received.Len(), whole)
		}
	}
	var sent bytes.Buffer
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("unreadable")))
	if err := encodeLines(&sent, broken); err == nil || strings.Contains(sent.String(), ".") {
		t.Errorf("a broken input gave %q, %v", sent.String(), err)
	}
	if err := decodeLines(io.Discard, strings.NewReader("Welcome!\r\n")); err == nil || !strings.Contains(err.Error(), "profile") {
		t.Errorf("a greeting gave %v", err)
	}
}

func TestWindowsRefusesWhatIsOnlyForLinux(t *testing.T) {
	conn := windowsConn{} // it has no connection, so nothing can be sent
	must(t, PausePackageJobs(t.Context(), conn))
	must(t, Setup{}.Apply(t.Context(), conn))
	if err := GrowRoot(t.Context(), conn); err == nil || !strings.Contains(err.Error(), "Windows guest") {
		t.Errorf("GrowRoot = %v", err)
	}
}
