# Tells the host what changes in a guest's folder, which is argument 1. The host sends the names of the folders to
# watch, and gets the names that may have changed. Each name ends with a NUL. Any failure makes the host poll instead.
import ctypes
import errno
import os
import select
import struct
import sys

MODIFY, ATTRIB, CLOSE_WRITE, MOVED, CREATE, DELETE, GONE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200, 0xC00
IGNORED, ONLY_DIR, DONT_FOLLOW, IS_DIR = 0x8000, 0x1000000, 0x2000000, 0x40000000
EVENTS = MODIFY | ATTRIB | CLOSE_WRITE | MOVED | CREATE | DELETE | GONE | ONLY_DIR | DONT_FOLLOW

libc = ctypes.CDLL(None, use_errno=True)
root = os.fsencode(sys.argv[1])
inotify = libc.inotify_init()
folders = {}


def watch(name):
    """Reports a folder that was not watched until now, since a change in it may have been missed."""
    number = libc.inotify_add_watch(inotify, root + b"/" + name, EVENTS)
    if number < 0 and ctypes.get_errno() in (errno.ENOSPC, errno.ENOMEM):
        sys.exit("no inotify watch is left")
    if number >= 0 and folders.get(number) != name:
        folders[number] = name
        yield name


def events():
    data = os.read(inotify, 1 << 16)
    at = 0
    while at < len(data):
        number, mask, _, size = struct.unpack_from("iIII", data, at)
        name = data[at + 16 : at + 16 + size].rstrip(b"\0")
        at += 16 + size
        folder = folders.get(number, b".")  # An overflow has no folder.
        if mask != ATTRIB | IS_DIR:  # Each sync sets the times of folders.
            yield os.path.normpath(os.path.join(folder, name))
        if mask & IGNORED:
            folders.pop(number, None)


unfinished = b""
while True:
    ready = select.select([0, inotify], [], [])[0]
    changed = set(events()) if inotify in ready else set()
    if 0 in ready:
        data = os.read(0, 1 << 16)
        if not data:
            break
        *names, unfinished = (unfinished + data).split(b"\0")
        for name in names:
            changed.update(watch(name))
    sys.stdout.buffer.write(b"".join(name + b"\0" for name in changed))
    sys.stdout.buffer.flush()
    # A file that is being written would wake this loop at every write.
    select.select([0], [], [], 0.01)
