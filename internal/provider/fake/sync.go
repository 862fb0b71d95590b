package fake

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"devbox/internal/guest"
)

// isSync tells the script of a folder's sync, which waits for questions, from those that read all their input.
func isSync(c guest.Command) bool { return strings.Contains(c.Script, "marker=$3") }

// answerSync is a guest whose folder is always empty, and which drops what it is sent.
func answerSync(c guest.Command) error {
	marker, questions := c.Args[2], bufio.NewReader(c.Stdin)
	_, err := fmt.Fprintf(c.Stdout, "\nready ::\n%s\n", marker)
	for err == nil {
		line, readErr := questions.ReadString('\n')
		if readErr != nil {
			break
		}
		answer := ""
		if strings.Contains(line, "stat -c") {
			answer = "8180 0 0 1 0 0 /clock//\n41ed 0 0 2 0 0 .//\n"
		}
		var file string
		var size int
		_, _ = fmt.Sscanf(line, "receive %s %d", &file, &size) // no other question has data
		if _, err = io.CopyN(io.Discard, questions, int64(size)); err == nil {
			_, err = fmt.Fprintf(c.Stdout, "%s\n%s\n", answer, marker)
		}
	}
	return err
}
