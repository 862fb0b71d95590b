package ui

import (
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestADialogueShowsItsQuestionAndHoldsOtherLines(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	synctest.Test(t, func(t *testing.T) {
		var shown strings.Builder
		u := New(terminal, &shown, &shown)
		u.Conceal(func(text string) string { return strings.ReplaceAll(text, "hunter2", "…") })
		shownNow := func() string {
			synctest.Wait()
			return shown.String()
		}
		first, _ := u.Task("web").Dialogue(t.Context())
		go func() {
			second, _ := u.Task("db").Dialogue(t.Context())
			_, _ = io.WriteString(second, "next")
			second.Close()
		}()
		_, _ = io.WriteString(first, "PLAY hun")
		_, _ = io.WriteString(first, "ter2\nWhich: ")
		u.Sayf("progress")
		time.Sleep(time.Second)
		const question = "web  | PLAY …\r\nweb  | Which: "
		if got := shownNow(); got != question {
			t.Errorf("while it asks: %q", got)
		}
		first.Close()
		time.Sleep(time.Second)
		if got := shownNow(); got != question+"\r\nprogress\ndb  | next\r\n" {
			t.Errorf("afterwards: %q", got)
		}
	})
}
