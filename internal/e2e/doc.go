// Package e2e tests the built binary against a real libvirt and real guests.
//
// Its tests have the build tag "guests" and run inside scripts/lab: see `make guests`.
// They share one devbox home for each user, and with it the warm images, so a
// full boot is paid only where it is what a test is about. Those that need
// several boots of their own are named TestLong…, and run by `make guests-long`.
// Tests that boot no system are serial; ahead_test.go says why.
package e2e
