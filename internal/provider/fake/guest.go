package fake

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// A guest has no shell. It knows devbox's own requests by their text, and these commands wherever they stand:
//
//	fake-write NAME   writes a file, which reaches the disk at the next sync
//	fake-step NAME    does the same, but goes on running if its connection is lost halfway
//	fake-share NAME   writes the machine's name to the real file /project/NAME
//	fake-file HOW:NAME uses a file of /project, as useFile says
//	fake-call ADDRESS exchanges packets with a neighbour
//	fake-slow         takes 40 seconds
//	fake-sync         flushes the disk
//	fake-list         prints the files' names
//	fake-fail         exits with status 1
//	fake-restart      reboots, which cuts the command off
//	fake-crash        does the same without a shutdown
//	fake-schedule     leaves a reboot due
//
// All else succeeds and does nothing.
var (
	userCommand = regexp.MustCompile(`fake-(write|share|file|call|step|sync|list|fail|restart|crash|schedule)\b ?([\w.:/]*)`)
	ownRequest  = regexp.MustCompile(`(?m)^(sync|reboot|poweroff|await_cloud_init|prepare_template|end_marked|authorize|` +
		`lend_login|return_login|report_neighbours|prepare_checkpoint|wake_guest restored|cat /proc/sys/kernel/random/boot_id|report_boot|await_shutdown|rm /var/tmp/devbox-shutdown)([ -].*)?$`)
	publicKey = regexp.MustCompile(`ssh-ed25519 [A-Za-z0-9+/=]+`)
)

// Dial implements guest.Transport. It checks the keys of both sides.
func (w *World) Dial(ctx context.Context, t guest.Target, _ time.Duration) (guest.Conn, error) {
	l := &login{world: w, target: t}
	return l, l.open(ctx, func(*VM) {})
}

// login is a connection to one boot of a guest.
type login struct {
	world  *World
	target guest.Target
	boot   int
	shared bool
}

func (l *login) vm() *VM {
	for _, vm := range l.world.VMs {
		if vm.Port == l.target.Port && vm.Power == provider.Running {
			return vm
		}
	}
	return nil
}

func (l *login) open(ctx context.Context, opened func(*VM)) error {
	var outcome error
	err := l.world.call(ctx, Point{Call: "login", Machine: l.target.Machine}, func() error {
		vm := l.vm()
		outcome = l.admission(vm)
		if outcome == nil {
			l.boot = vm.boots
			opened(vm)
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", guest.ErrNoAnswer, err)
	}
	return ui.Join(err, outcome)
}

func (l *login) admission(vm *VM) error {
	if vm == nil || vm.LoginKey == "" || l.world.Stalled || time.Now().Before(vm.upAt) {
		return guest.ErrSilent
	}
	if pins, _ := os.ReadFile(l.target.KnownHosts); !strings.Contains(string(pins), vm.HostKey) {
		return guest.ErrHostKey
	}
	for _, path := range l.target.Keys {
		if key, err := guest.ReadKey(path); err == nil && slices.Contains([]string{vm.LoginKey, vm.LentKey}, state.PublicText(key.PublicKey())) {
			return nil
		}
	}
	return guest.ErrRefused
}

func (*login) Close() {}

func (l *login) Run(ctx context.Context, c guest.Command) error {
	if isAgent(c) {
		return l.serveAgent(ctx, c)
	}
	text := c.Script
	if c.Stdin != nil && !strings.Contains(c.Script, "tar -x") { // an archive holds no commands
		input, err := io.ReadAll(c.Stdin)
		if err != nil {
			return err
		}
		text += "\n" + string(input)
	}
	if c.Stdout == nil {
		c.Stdout = io.Discard
	}
	if strings.Contains(text, "fake-slow") {
		if err := guest.Sleep(ctx, 40*time.Second); err != nil {
			return err
		}
	}
	var exit error
	name, actions := "a command", []vmStep{func(*VM) error { return nil }}
	if found := slices.Concat(userCommand.FindAllStringSubmatch(text, -1), ownRequest.FindAllStringSubmatch(text, -1)); found != nil {
		name, actions = found[0][1], nil
		for _, words := range found {
			actions = append(actions, l.world.actions(words[1], words[2], c.Stdout, &exit)...)
		}
	}
	err := l.onVM(ctx, name, actions...)
	return cmp.Or(err, exit)
}

// onVM is a call that needs this login's guest.
func (l *login) onVM(ctx context.Context, name string, actions ...vmStep) error {
	var steps []step
	for _, action := range actions {
		steps = append(steps, func() error {
			vm := l.vm()
			if vm == nil || l.shared && !vm.SharedLogin || !l.shared && vm.boots != l.boot {
				return errNotRunning
			}
			return action(vm)
		})
	}
	err := l.world.call(ctx, Point{Call: name, Machine: l.target.Machine}, steps...)
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", guest.ErrLost, err)
	}
	return err
}

// actions returns the steps of one command.
func (w *World) actions(command, argument string, out io.Writer, exit *error) []vmStep {
	write := func(vm *VM) { vm.Cache = slices.Concat(vm.Cache, []string{argument}) }
	begin := func(vm *VM) error {
		if vm.Steps > 0 {
			w.Wrongs = append(w.Wrongs, "two provisioners ran at once in "+vm.Name)
		}
		vm.Steps++
		return nil
	}
	finish := func(vm *VM) (err error) {
		if vm.unwoken && slices.Contains([]string{"write", "step", "list"}, command) {
			w.Wrongs = append(w.Wrongs, vm.Name+" was used with its checkpoint's clock and randomness")
		}
		switch command {
		case "write":
			write(vm)
		case "share":
			err = w.useFile(vm, "put:"+argument+":"+vm.Name)
		case "file":
			err = w.useFile(vm, argument)
		case "call":
			vm.neighbours = slices.Concat(vm.neighbours, []string{argument})
		case "report_neighbours":
			for _, address := range vm.neighbours {
				_, err = fmt.Fprintln(out, "neighbour", address)
			}
		case "lend_login":
			vm.LentKey = publicKey.FindString(argument)
		case "return_login":
			texts := strings.Fields(strings.ReplaceAll(argument, "'", ""))
			vm.LoginKey, vm.LentKey = strings.Replace(vm.LoginKey, texts[0], texts[1], 1), ""
		case "step":
			write(vm)
			vm.Steps = 0
		case "sync":
			vm.flush()
		case "list":
			_, err = fmt.Fprintln(out, strings.Join(vm.Files(), " "))
		case "fail":
			*exit = &guest.ExitError{Status: 1}
		case "reboot":
			vm.shutDown()
			w.boot(vm)
		case "restart", "await_shutdown":
			vm.shutDown()
			w.boot(vm)
			vm.endedInOrder, *exit = true, guest.ErrLost
		case "crash":
			vm.PullPlug()
			w.boot(vm)
			*exit = guest.ErrLost
		case "schedule":
			vm.rebootDue = true
		case "report_boot":
			_, err = fmt.Fprintln(out, "boot", vm.boots)
			if vm.rebootDue {
				_, err = fmt.Fprintln(out, "shutdown due")
			}
		case "rm /var/tmp/devbox-shutdown":
			if !vm.endedInOrder {
				*exit = &guest.ExitError{Status: 1}
			}
		case "poweroff":
			vm.shutDown()
		case "await_cloud_init":
			_, err = io.WriteString(out, "{}")
		case "prepare_template":
			vm.LoginKey = ""
		case "prepare_checkpoint":
			_, err = fmt.Fprintln(out, "waiting")
		case "wake_guest restored":
			vm.unwoken = false
		case "end_marked":
			vm.Steps = 0
		case "authorize":
			vm.LoginKey = publicKey.FindString(argument)
		default:
			_, err = fmt.Fprintln(out, vm.boots)
		}
		return err
	}
	if command == "step" {
		return []vmStep{begin, finish}
	}
	return []vmStep{finish}
}

// Shared implements guest.Transport.
func (w *World) Shared(r *state.Machine) (guest.Shared, error) {
	return shared{&login{world: w, target: guest.TargetOf(r), shared: true}}, nil
}

type shared struct{ login *login }

func (s shared) Run(ctx context.Context, c guest.Command) error { return s.login.Run(ctx, c) }

func (s shared) Open(ctx context.Context) error {
	return s.login.open(ctx, func(vm *VM) { vm.SharedLogin = true })
}

func (s shared) Alive() (alive bool) {
	_ = s.login.world.take(func() error {
		vm := s.login.vm()
		alive = vm != nil && vm.SharedLogin
		return nil
	})
	return alive
}

func (s shared) Attach(ctx context.Context, session guest.Session, u *ui.UI) error {
	return s.Run(ctx, guest.Command{Script: session.Command, Stdout: u.Out})
}

func (s shared) Close(ctx context.Context) {
	_ = s.login.world.call(ctx, Point{Call: "logout", Machine: s.login.target.Machine}, func() error {
		if vm := s.login.vm(); vm != nil {
			vm.SharedLogin = false
		}
		return nil
	})
}

func (s shared) Retire(ctx context.Context) { s.Close(ctx) }

// EndAnsible has nothing to end, since no playbook reaches these guests.
func (shared) EndAnsible(context.Context) error { return nil }
