// Package scenario runs whole commands on the fake provider: each in every state, cut short at every call, and in
// random sequences. A small model says what must survive. It has only tests.
package scenario
