package guest

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"devbox/internal/state"
)

func isAlive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestEndingACommandTakesItsChildrenAndSparesItsDaemons(t *testing.T) {
	mark := "DEVBOX_COMMAND=" + state.NewID()
	// As sshd starts it. The child has lost the mark, as under sudo, and has a process group of its own.
	command := exec.Command("sh", "-c", "export "+mark+`
		env -i timeout 60 sleep 60 & child=$!
		daemon=$(setsid sh -c 'echo $$; exec sleep 60 >/dev/null' </dev/null 2>/dev/null &)
		echo $child $daemon
		exec sleep 60`)
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	var child, daemon int
	_, err = fmt.Fscan(bufio.NewReader(output), &child, &daemon)
	must(t, err)
	defer func() { _ = syscall.Kill(daemon, syscall.SIGKILL) }()

	ending := exec.Command("sh", "-s")
	ending.Stdin = strings.NewReader(newScript("interrupt").call("end_marked", mark).whole())
	if said, err := ending.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	if isAlive(command.Process.Pid) || isAlive(child) || !isAlive(daemon) {
		t.Errorf("alive: the command %v, its child %v, its daemon %v", isAlive(command.Process.Pid), isAlive(child), isAlive(daemon))
	}
	_ = command.Wait()
}
