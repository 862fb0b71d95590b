// Package trace notes which names in some folders any program of a Linux system looks for, opens or moves.
// It uses the kernel's probes, which unlike inotify also see a search for a name that is not there.
package trace

// Use is how much of a name a program may have learnt. Each includes those before it, but for Overwritten.
type Use uint8

// The uses. They are stored with checkpoints, so their numbers are fixed.
const (
	// Overwritten is a file whose first use threw away whatever it held.
	Overwritten Use = iota + 1
	// Found is whether the name exists, with its kind, its mode and a symlink's target.
	Found
	// Examined adds a file's content, which its size and time give away.
	Examined
	// Opened adds the names in a folder.
	Opened
	// Moved adds all below a folder.
	Moved
)

// Then returns what two uses of one name, one after the other, amount to. The first may be zero.
func (u Use) Then(next Use) Use {
	if u == Overwritten {
		return u
	}
	return max(u, next)
}

// Touch is a use of an absolute path.
type Touch struct {
	Path string
	Use  Use
}

// Tracer watches the names directly in some folders. What programs with the same name as this one do is left out.
type Tracer interface {
	// Rearm must follow those programs' own work in the folders, which hides later searches for the same names.
	Rearm() error
	// Take returns what is new since the last call. After an error, uses may have been missed.
	Take() ([]Touch, error)
	Close()
}
