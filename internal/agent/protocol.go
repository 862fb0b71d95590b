// Package agent is the small program that devbox runs in a guest, and the host's end of the talk with it. It keeps
// folders, lists ports, notes what steps read, and wakes a guest from saved memory.
// It decides nothing, and the host trusts nothing that it says.
package agent

import (
	"bufio"
	"encoding/gob"
	"io"
	"net/netip"

	"devbox/internal/trace"
	"devbox/internal/tree"
)

// protocol is the first line that an agent prints. Gob messages follow, in both directions.
const protocol = "devbox agent 1\n"

const (
	// largestReply bounds what one message of a guest can make the host hold.
	largestReply = 4 << 20
	// ReadLimit is the most content, and NameLimit the most names, that one request may ask for.
	ReadLimit, NameLimit = 2 * tree.PartSize, 2000
)

// sender writes each message at once, with the descriptions of its types.
type sender struct {
	buffer  *bufio.Writer
	encoder *gob.Encoder
}

func newSender(w io.Writer) *sender {
	buffer := bufio.NewWriter(w)
	return &sender{buffer, gob.NewEncoder(buffer)}
}

func send[M request | reply](s *sender, message M) error {
	if err := s.encoder.Encode(message); err != nil {
		return err
	}
	return s.buffer.Flush()
}

type call uint8

const (
	callOpen call = iota + 1
	callClose
	callChanges
	callLook
	callSkip
	callSums
	callRead
	callApply
	callReown
	callHasWriters
	callRemember
	callRecall
	callGitSettings
	callListeners
	callTrace
	callRearm
	callTouches
)

// request has the fields that its call needs.
type request struct {
	Call   call
	Folder string // its path
	// Deep is for callLook and callChanges, and Watch for callListeners.
	Deep, Watch bool
	Names       []string
	Parts       []tree.Part
	Batch       tree.Batch
	Opening     Opening
	Owner       tree.Owner
	Memo        Memo
	Recall      Recall
	Git         GitSettings
}

// reply answers a request, or is a notice that comes unasked.
type reply struct {
	Notice Notice
	Error  string
	// More means that further replies continue this one's Items.
	More      bool
	Items     []tree.Item
	Outcomes  []tree.Outcome
	Opened    Opened
	Yes       bool
	Data      []byte
	Listeners []Listener
	Touches   []trace.Touch
}

// Notice says what is worth asking for again.
type Notice uint8

// The notices.
const (
	FilesChanged Notice = iota + 1
	PortsChanged
)

// Opening asks for a folder, which is made if it is missing.
type Opening struct {
	// Key names the place of its Mark and its copy of the base.
	Key     string
	Exclude []string
	Skip    []string
	// Owner and Group are names or numbers. They default to the SSH user's.
	Owner, Group string
	Watch        bool
}

// Opened is what the guest says of a folder.
type Opened struct {
	// Refusal is set if it cannot be used.
	Refusal Refusal
	Mark    Mark
	// Exchanged means that the mark was left for another folder at that path.
	Exchanged bool
	Owner     tree.Owner
	// Unknown is the owner or group that the guest lacks, and for which the SSH user stands in.
	Unknown string
}

// Refusal says why a folder cannot be used.
type Refusal uint8

// The refusals.
const (
	NotAFolder Refusal = iota + 1
	NotTheUsers
	NeedsRoot
)

// Mark says how far the guest's disk has come. It goes back in time with that disk.
type Mark struct {
	ID   string
	Step uint64
}

// Memo is a piece of the guest's copy of the base. The agent does not read it.
type Memo struct {
	Data []byte
	// Restart begins the copy anew.
	Restart bool
	// Mark is set with the last piece.
	Mark Mark
}

// Recall asks for up to ReadLimit of a file in the folder's state.
type Recall struct {
	File   StateFile
	Offset int64
}

// StateFile names one.
type StateFile string

// The files. The agent never writes those of the first two formats.
const (
	BaseCopy  StateFile = "base"
	OldRecord StateFile = "record"
	OldPair   StateFile = "pair"
)

// GitSettings are files of git's configuration. All is read everywhere, and may include Shared by its relative path.
type GitSettings struct{ All, Shared string }

// SharedGitSettings is that path.
const SharedGitSettings = "gitconfig-shared"

// Listener is a TCP socket on which a guest listens.
type Listener struct {
	Address netip.AddrPort
	User    int
	Program string // empty if it is not known
}
