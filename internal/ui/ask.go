package ui

import (
	"context"
	"sync"
)

// asking keeps the questions of several machines apart.
var asking sync.Mutex

// Confirm is the UI's Confirm, with the task's name before the question.
func (t *Task) Confirm(ctx context.Context, question string) (bool, error) {
	asking.Lock()
	defer asking.Unlock()
	return t.ui.Confirm(ctx, t.prefix()+question)
}
