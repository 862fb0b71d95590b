package ui

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// Error is an error with what a person needs to fix it.
type Error struct {
	Err    error
	Detail string // evidence, such as a source line or a console's last lines
	Hint   string // what to do
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Errorf returns an error to which WithHint and WithDetail can add.
func Errorf(format string, args ...any) *Error { return &Error{Err: fmt.Errorf(format, args...)} }

// WithHint says what to do about the error.
func (e *Error) WithHint(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

// WithDetail adds evidence, printed indented under the message.
func (e *Error) WithDetail(detail string) *Error {
	e.Detail = detail
	return e
}

// HintOf returns the outermost hint of an error, or "".
func HintOf(err error) string {
	found, ok := errors.AsType[*Error](err)
	if !ok {
		return ""
	}
	return cmp.Or(found.Hint, HintOf(found.Err))
}

// Errors is several independent errors, each printed whole.
type Errors []error

func (e Errors) Error() string   { return errors.Join(e...).Error() }
func (e Errors) Unwrap() []error { return e }

// Join returns the errors that are not nil as one, or nil if there are none.
func Join(errs ...error) error {
	var all Errors
	for _, err := range errs {
		if err != nil {
			all = append(all, err)
		}
	}
	if len(all) == 0 {
		return nil
	}
	return all
}

// Report prints an error: its message, its evidence, then a hint.
func (u *UI) Report(err error) {
	if several, ok := err.(Errors); ok { //nolint:errorlint // A wrapped list is one error, with its wrapper's words.
		for _, e := range several {
			u.Report(e)
		}
		return
	}
	u.Sayf("%s %s", u.paint(red, "Error:"), Printable(err.Error()))
	for e := err; ; {
		found, ok := errors.AsType[*Error](e)
		if !ok {
			break
		}
		for line := range strings.Lines(found.Detail) {
			u.Sayf("  %s", Printable(strings.TrimRight(line, "\r\n")))
		}
		e = found.Err
	}
	if hint := HintOf(err); hint != "" {
		u.Sayf("%s %s", u.paint(bold, "Hint:"), Printable(hint))
	}
}
