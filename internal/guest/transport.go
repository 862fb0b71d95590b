package guest

import (
	"context"
	"time"

	"devbox/internal/state"
	"devbox/internal/ui"
)

// Transport is the way to every guest. SSH is the real one, and a test can stand in for it.
type Transport interface {
	// Dial makes one attempt to log in, and gives the server patience to say its first word.
	Dial(ctx context.Context, t Target, patience time.Duration) (Conn, error)
	// Shared names a machine's shared login, and opens nothing.
	Shared(*state.Machine) (Shared, error)
}

// Runner runs commands in a guest, whose streams also send and receive files. A status other than zero gives an *ExitError.
type Runner interface {
	Run(ctx context.Context, c Command) error
}

// Conn is a login that ends with this command.
type Conn interface {
	Runner
	Close()
}

// Shared is a login that stays open between commands, since logging in takes longer than most work does.
type Shared interface {
	// Runner gives ErrLost unless the login is open.
	Runner
	// Open makes one attempt to log in, unless the login is Alive.
	Open(context.Context) error
	Alive() bool
	// Attach runs a session on the user's streams.
	Attach(context.Context, Session, *ui.UI) error
	// Close ends the login, and the commands on it. Do it whenever the guest is about to forget it.
	Close(context.Context)
	// Retire lets the commands finish, and makes later ones log in anew.
	Retire(context.Context)
	// EndAnsible ends the modules that an interrupted playbook has left running, and waits until they are gone.
	EndAnsible(context.Context) error
}

// Session is a user's shell, or one command.
type Session struct {
	Command string   // empty for a shell
	Argv    []string // the words that Command was made of, if it was
	// Shell runs the command in place of the login shell.
	Shell        string
	Terminal     bool
	ForwardAgent bool
	// Env holds variables for it, each as NAME=VALUE.
	Env []string
	// Workdir is where it starts. One that is not absolute is in the home folder, which is also the default.
	Workdir string
	// Local and Remote are forwards that last as long as the session, as OpenSSH's -L and -R take them.
	Local, Remote []string
}

// SSH is the Transport to real guests.
type SSH struct{}
