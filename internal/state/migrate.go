package state

func (*Machine) latestFormat() int { return 2 }

// storedMachine is a machine's record in any format.
type storedMachine struct {
	Machine

	// Format 1 had these in place of Operation, WasReady and Todo.
	Phase      string `json:"phase"`
	Unfinished struct {
		Clock   bool   `json:"clock"`
		Restore string `json:"restore"`
		Restart bool   `json:"restart"`
		Grow    bool   `json:"grow"`
	} `json:"unfinished"`
}

// current returns the record in today's format. The file changes only when the record is next saved.
func (s *storedMachine) current() *Machine {
	m := &s.Machine
	if m.Format > 1 {
		return m
	}
	m.WasReady = s.Phase == "ready"
	m.Todo = Todo{SetClock: s.Unfinished.Clock, GrowRoot: s.Unfinished.Grow}
	switch {
	case s.Phase == "creating":
		m.Operation = Operation{Name: Create}
	case s.Phase == "destroying":
		m.Operation = Operation{Name: Destroy}
	case s.Unfinished.Restore != "":
		m.Operation = Operation{Name: Restore, Subject: s.Unfinished.Restore}
	case s.Unfinished.Restart:
		m.Operation = Operation{Name: Pause}
	}
	for i := range m.Snapshots {
		m.Snapshots[i].ID = m.Snapshots[i].Name
	}
	return m
}
