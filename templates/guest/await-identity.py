# Waits, inside a saved guest, for the script that makes a restored copy its own.
#
# The script comes in the unused first 32 KiB of the seed disk, which each copy
# has its own of and only the host can write. That spares an emulated guest a
# login, which costs more than all the rest. It is Python, which cloud-init
# needs too, because only an ioctl makes the kernel reseed at once.
import fcntl, mmap, os, struct, time, zlib

MAGIC, ROOM = b"devbox identity\n", 32768
RNDADDENTROPY, RNDRESEEDCRNG = 0x40085203, 0x5207


def reseed(seed):
    with open("/dev/urandom", "wb") as pool:
        fcntl.ioctl(pool, RNDADDENTROPY, struct.pack("ii", 8 * len(seed), len(seed)) + seed)
        fcntl.ioctl(pool, RNDRESEEDCRNG)


(name,) = [d for d in os.listdir("/sys/block") if d[:2] == "vd" and open("/sys/block/%s/ro" % d, "rb").read() == b"1\n"]
disk = open(os.open("/dev/" + name, os.O_RDONLY | os.O_DIRECT), "rb", 0)
area = mmap.mmap(-1, ROOM)  # aligned, as O_DIRECT needs
disk.readinto(area)
reseed(os.urandom(32))
if os.fork():
    os._exit(0)

os.setsid()
os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
for stream in 1, 2:
    os.dup2(os.open("/dev/kmsg", os.O_WRONLY), stream)
# The shell starts now, so that it too waits in the saved memory.
script, feed = os.pipe()
if os.fork() == 0:
    os.dup2(script, 0)
    os.execvp("sh", ["sh", "-s"])

while area[: len(MAGIC)] != MAGIC:
    time.sleep(0.02)
    disk.seek(0)
    disk.readinto(area)
start = len(MAGIC)
reseed(area[start : start + 32])
with open(feed, "wb") as pipe:
    pipe.write(zlib.decompressobj().decompress(area[start + 32 :]))
os._exit(0)
