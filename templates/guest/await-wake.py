# Waits inside a checkpoint, and mends the clock and the randomness of a restored guest as soon as that runs again.
# Its services do not wait for devbox's login, so this cannot either. The hardware clock, which follows the host's,
# gives the restore away. It is Python because only an ioctl makes the kernel reseed at once.
import fcntl, os, signal, struct, sys, time

RNDADDENTROPY, RNDRESEEDCRNG = 0x40085203, 0x5207
PID_FILE, LIFETIME = sys.argv[1], 1800


def hardware_time():
    with open("/sys/class/rtc/rtc0/since_epoch", "rb", 0) as clock:
        return int(clock.read())


def reseed(seed):
    with open("/dev/urandom", "wb") as pool:
        fcntl.ioctl(pool, RNDADDENTROPY, struct.pack("ii", 8 * len(seed), len(seed)) + seed)
        fcntl.ioctl(pool, RNDRESEEDCRNG)


def from_host():
    try:
        with open("/dev/hwrng", "rb", 0) as device:
            return device.read(256)  # more than the driver may have kept from before
    except OSError:
        return os.urandom(32)  # the seed that devbox sends follows


def wait(seconds):
    """Reports whether devbox has logged in, and mixed a seed into the kernel's pool."""
    return signal.sigtimedwait([signal.SIGUSR1], seconds) is not None


reseed(from_host())  # so that a guest in which this cannot work says so now
start = time.monotonic()
lead = hardware_time() - start
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
child = os.fork()
if child:
    with open(PID_FILE, "wb") as file:
        file.write(b"%d\n" % child)
    os._exit(0)

os.setsid()
os.nice(-20)
for stream in 0, 1, 2:
    os.dup2(os.open("/dev/null", os.O_RDWR), stream)
while time.monotonic() - start < LIFETIME and not wait(0.01):
    now = hardware_time()
    if now - time.monotonic() > lead + 2:
        time.clock_settime(time.CLOCK_REALTIME, now)
        reseed(from_host())
        wait(LIFETIME)
        break
reseed(os.urandom(32))
os.unlink(PID_FILE)
os._exit(0)
