package pvesim

import "sync"

// Op names a kind of request.
type Op string

// The operations.
const (
	Version        Op = "version"
	Permissions    Op = "permissions"
	Pools          Op = "pools"
	Terminal       Op = "vncproxy"
	Nodes          Op = "nodes"
	Resources      Op = "resources"
	NextID         Op = "nextid"
	Storages       Op = "storages"
	Networks       Op = "networks"
	Content        Op = "content"
	Upload         Op = "imgcopy"
	DeleteFile     Op = "imgdel"
	Tasks          Op = "tasks"
	TaskStatus     Op = "taskstatus"
	Create         Op = "qmcreate"
	Clone          Op = "qmclone"
	MakeTemplate   Op = "qmtemplate"
	ReadConfig     Op = "readconfig"
	Configure      Op = "qmconfig"
	Resize         Op = "resize"
	Destroy        Op = "qmdestroy"
	Status         Op = "status"
	Start          Op = "qmstart"
	Stop           Op = "qmstop"
	Shutdown       Op = "qmshutdown"
	Suspend        Op = "qmsuspend"
	Snapshots      Op = "snapshots"
	SaveSnapshot   Op = "qmsnapshot"
	Rollback       Op = "qmrollback"
	DeleteSnapshot Op = "qmdelsnapshot"
	Agent          Op = "agent"
)

// Fault spoils requests for one operation. In Text, {id} stands for the VM's id, or a clone's new one.
type Fault struct {
	Op Op
	// Status and Text make the reply's status line. With no Status, Text is the task's exit status.
	// With neither, the connection is dropped.
	Status int
	Text   string
	// Done lets the request take effect all the same, so that only its outcome is misreported.
	Done bool
	// Times is how many requests it spoils; the default is one. Skip lets that many pass first.
	Times, Skip int

	fired int
}

func (f *Fault) inTask() bool { return f != nil && f.Status == 0 && f.Text != "" }

// Inject adds faults. A request meets the first that is not used up.
func (s *Server) Inject(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range faults {
		f.Times = max(f.Times, 1)
		s.faults = append(s.faults, &f)
	}
}

// Heal removes every fault, and returns those that never struck.
func (s *Server) Heal() (unused []Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.faults {
		if f.fired == 0 {
			unused = append(unused, *f)
		}
	}
	s.faults = nil
	return unused
}

func (s *Server) nextFault(op Op) *Fault {
	for _, f := range s.faults {
		if f.Op != op || f.fired >= f.Times {
			continue
		}
		if f.Skip--; f.Skip >= 0 {
			return nil
		}
		f.fired++
		return f
	}
	return nil
}

type hold struct{ reached, released chan struct{} }

// Hold stalls the next task of an operation until release is called: a clone
// while its VM is locked and has no description, any other before it does its work.
func (s *Server) Hold(op Op) (reached <-chan struct{}, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := &hold{make(chan struct{}), make(chan struct{})}
	s.holds[op] = h
	return h.reached, sync.OnceFunc(func() { close(h.released) })
}

// work is the slow part of a task.
func (s *Server) work(op Op) {
	if h := s.holds[op]; h != nil {
		delete(s.holds, op)
		close(h.reached)
		s.unlocked(func() {
			select {
			case <-h.released:
			case <-s.closed:
			}
		})
	}
	s.moment()
}
