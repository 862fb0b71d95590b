# Waits inside a checkpoint, and mends the clock and the randomness of a restored guest as soon as that runs again.
# Its services do not wait for devbox's login, so this cannot either. The hardware clock, which follows the host's,
# gives the restore away. It is Python because only an ioctl makes the kernel reseed at once.
#
# devbox then writes "saved|restored SECONDS SEED" to a pipe, which spares it a sudo. The pipe goes when all is done.
import fcntl, os, select, struct, sys, time

RNDADDENTROPY, RNDRESEEDCRNG = 0x40085203, 0x5207
LIFETIME = 1800
pipe_path, owner, login = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def hardware_time():
    with open("/sys/class/rtc/rtc0/since_epoch", "rb", 0) as clock:
        return int(clock.read())


def set_clock(now):
    if not now - 1 < time.time() < now + 2:
        time.clock_settime(time.CLOCK_REALTIME, now)


def reseed(seed):
    with open("/dev/urandom", "wb") as pool:
        fcntl.ioctl(pool, RNDADDENTROPY, struct.pack("ii", 8 * len(seed), len(seed)) + seed)
        fcntl.ioctl(pool, RNDRESEEDCRNG)


def from_host():
    try:
        with open("/dev/hwrng", "rb", 0) as device:
            return device.read(256)  # more than the driver may have kept from before
    except OSError:
        return os.urandom(32)  # devbox's own seed follows


def forget_neighbours():
    """A network that is made anew has other hardware addresses."""
    if len(os.listdir("/sys/class/net")) > 2:
        os.spawnlp(os.P_WAIT, "ip", "ip", "neigh", "flush", "all")


def has_message(seconds):
    return bool(select.select([pipe], [], [], seconds)[0])


def watch():
    """Reports whether the guest has stood still, once it has or devbox has spoken."""
    while time.monotonic() - start < LIFETIME:
        if hardware_time() - time.monotonic() > lead + 2:
            set_clock(hardware_time())
            reseed(from_host())
            forget_neighbours()
            return True
        if has_message(0.01):
            break
    return False


reseed(from_host())  # so that a guest in which this cannot work says so now
start = time.monotonic()
lead = hardware_time() - start
if os.path.lexists(pipe_path):
    os.unlink(pipe_path)
os.mkfifo(pipe_path, 0o600)
os.chown(pipe_path, owner, -1)
pipe = os.open(pipe_path, os.O_RDWR)
waiter = os.fork()
if waiter:
    os.write(1, b"%d\n" % waiter)
    os._exit(0)

os.setsid()
os.nice(-20)
for stream in 0, 1, 2:
    os.dup2(os.open("/dev/null", os.O_RDWR), stream)
noticed = watch()
if not has_message(LIFETIME if noticed else 0):
    os._exit(0)
what, sent, seed = os.read(pipe, 512).split()
# The host's time is from before its login. A hardware clock that is only a little later is right, and fresher.
set_clock(hardware_time() if 0 <= hardware_time() - int(sent) <= 60 else int(sent))
reseed(seed)
if what == b"restored" and not noticed:
    forget_neighbours()
os.unlink(pipe_path)
if what == b"restored" and login > 1:
    # The other end of the saved connection is gone, and the guest would not notice for hours.
    os.nice(20)
    time.sleep(5)
    with open("/proc/%d/comm" % login, "rb") as name:
        if name.read().startswith(b"sshd"):
            os.kill(login, 15)
os._exit(0)
