package ui

import (
	"io"
	"testing"
)

func TestTable(t *testing.T) {
	s := &screen{}
	if err := New(nil, s, io.Discard).Table([]string{"NAME", "FOLDER"}, [][]string{{"café-1", "a\tb\n\x1b[2Jc"}, {"db", ""}}); err != nil {
		t.Fatal(err)
	}
	s.want(t, "NAME    FOLDER\ncafé-1  a b c\ndb\n")
}

func TestProseIsFoldedButNoCommand(t *testing.T) {
	rows := [][]string{
		{"KVM", "turn on virtualization, then run `sudo modprobe kvm_intel`, and try again"},
		{"QEMU", "install it: sudo apt-get install qemu-system-x86 qemu-utils"},
	}
	s := &screen{}
	if err := printTable(s, 40, []string{"CHECK", ""}, rows); err != nil {
		t.Fatal(err)
	}
	s.want(t, "CHECK\n"+
		"KVM    turn on virtualization, then run\n"+
		"       `sudo modprobe kvm_intel`, and\n"+
		"       try again\n"+
		"QEMU   install it:\n"+
		"       sudo apt-get install qemu-system-x86 qemu-utils\n")

	s = &screen{}
	if err := New(nil, s, io.Discard).ProseTable([]string{"CHECK", ""}, rows[:1]); err != nil {
		t.Fatal(err)
	}
	s.want(t, "CHECK\nKVM    "+rows[0][1]+"\n") // not on a pipe
}
