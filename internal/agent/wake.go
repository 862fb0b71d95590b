package agent

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"devbox/internal/trace"
)

// The two programs here wait inside saved memory. A shell starts each in the background, and reads its output to the
// end: the process id if it has begun to wait, and nothing if it cannot.

// AwaitIdentity waits for the script that makes a restored copy its own, and runs it. Each copy has its own seed disk,
// which only the host can write. That spares an emulated guest a login, which costs more than all the rest.
func AwaitIdentity() error {
	seed, err := openSeed()
	if err != nil {
		return err
	}
	if err := reseed([]byte(rand.Text())); err != nil {
		return err
	}
	if err := detach("/dev/kmsg"); err != nil {
		return err
	}
	// The shell starts now, so that it too waits in the saved memory.
	shell, feed, err := startShell()
	if err != nil {
		return err
	}
	for !seed.hasNewIdentity() {
		pause(20 * time.Millisecond)
	}
	return errors.Join(seed.feed(feed), shell.Process.Release())
}

const (
	// wakePipe takes "saved|restored SECONDS SEED" from the SSH user, which spares a sudo. It goes when all is done.
	wakePipe = "/run/devbox-wake"
	// wakeLimit is how long a guest that was never saved keeps the program.
	wakeLimit = 30 * time.Minute
)

// AwaitWake mends the clock and the randomness of a restored checkpoint as soon as that runs again. Its services do not
// wait for devbox's login, so this cannot either. The hardware clock, which follows the host's, gives the restore away.
// A copy of a shared checkpoint also finds its keys in its seed. Login is the sshd process of the connection that is saved with the guest.
func AwaitWake(user, login int) error {
	if err := reseed(fromHost()); err != nil {
		return err
	}
	start, startedAt := time.Now(), hardwareTime()
	if startedAt == 0 {
		return errors.New("the guest has no hardware clock")
	}
	_ = os.Remove(wakePipe)
	if err := errors.Join(unix.Mkfifo(wakePipe, 0o600), os.Chown(wakePipe, user, -1)); err != nil {
		return err
	}
	pipe, err := unix.Open(wakePipe, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := detach(os.DevNull); err != nil {
		return err
	}
	runtime.LockOSThread() // a priority belongs to a thread
	_ = unix.Setpriority(unix.PRIO_PROCESS, 0, -20)
	seed, _ := openSeed() // a box with its own login has none
	noticed := false
	for !hasMessage(pipe, 10*time.Millisecond) {
		if time.Since(start) > wakeLimit {
			return nil
		}
		if !noticed && hardwareTime() > startedAt+int64(time.Since(start).Seconds())+2 {
			noticed = true
			setClock(hardwareTime())
			_ = reseed(fromHost()) // it worked a moment ago, and devbox's own seed follows
			forgetNeighbours()
		}
		if seed != nil && seed.hasNewIdentity() {
			if shell, feed, err := startShell(); err == nil {
				_, _ = seed.feed(feed), shell.Wait() // after a failure, devbox cannot log in
			}
		}
	}
	restored, err := obeyWake(pipe, noticed)
	if restored && err == nil {
		endSavedLogin(login)
	}
	return err
}

func obeyWake(pipe int, noticed bool) (restored bool, err error) {
	var what, seed string
	var sent int64
	if _, err := fmt.Fscan(os.NewFile(uintptr(pipe), wakePipe), &what, &sent, &seed); err != nil {
		return false, err
	}
	// The host's time is from before its login. A hardware clock that is only a little later is right, and fresher.
	if now := hardwareTime(); sent <= now && now <= sent+60 {
		sent = now
	}
	setClock(sent)
	if err := reseed([]byte(seed)); err != nil {
		return false, err
	}
	restored = what == "restored"
	if restored && !noticed {
		forgetNeighbours()
	}
	if restored {
		trace.EndOthers()
	}
	return restored, os.Remove(wakePipe)
}

// endSavedLogin ends a connection whose other end is gone, which the guest would not notice for hours.
func endSavedLogin(login int) {
	pause(5 * time.Second)
	if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", login)); login > 1 && bytes.HasPrefix(name, []byte("sshd")) {
		_ = unix.Kill(login, unix.SIGTERM)
	}
}

// detach prints the process id, and lets go of the session and the streams of the shell that has started the program.
func detach(output string) error {
	_, _ = unix.Setsid() // it fails only for one that has a group of its own already
	in, inErr := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	out, outErr := unix.Open(output, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	fmt.Println(os.Getpid())
	return errors.Join(unix.Dup2(in, 0), unix.Dup2(out, 1), unix.Dup2(out, 2))
}

// pause sleeps without Go's scheduler, whose threads cost an emulated guest far more.
func pause(d time.Duration) {
	spec := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&spec, nil)
}

func hasMessage(pipe int, within time.Duration) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pipe), Events: unix.POLLIN}}, int(within.Milliseconds()))
	return ready > 0
}

// reseed has the kernel use a seed at once. Writing to /dev/urandom would not.
func reseed(seed []byte) error {
	pool, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("opening /dev/urandom", err)
	}
	defer func() { _ = unix.Close(pool) }()
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed)))
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(seed))), seed...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(pool), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return os.NewSyscallError("adding entropy", errno)
	}
	return os.NewSyscallError("reseeding", unix.IoctlSetInt(pool, unix.RNDRESEEDCRNG, 0))
}

// fromHost reads more than the driver of the host's random device may have kept from before.
func fromHost() []byte {
	seed := make([]byte, 256)
	_, _ = rand.Read(seed) // never fails
	if device, err := os.Open("/dev/hwrng"); err == nil {
		_, _ = device.Read(seed)
		_ = device.Close()
	}
	return seed
}

// hardwareTime is in seconds, and zero if there is no such clock.
func hardwareTime() int64 {
	text, _ := os.ReadFile("/sys/class/rtc/rtc0/since_epoch")
	seconds, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return seconds
}

func setClock(seconds int64) {
	if ahead := time.Since(time.Unix(seconds, 0)); ahead <= -time.Second || ahead >= 2*time.Second {
		_ = unix.ClockSettime(unix.CLOCK_REALTIME, &unix.Timespec{Sec: seconds})
	}
}

// forgetNeighbours is for a network that was made anew, and has other hardware addresses.
func forgetNeighbours() {
	if interfaces, _ := os.ReadDir("/sys/class/net"); len(interfaces) > 2 {
		_ = exec.Command("ip", "neigh", "flush", "all").Run()
	}
}
