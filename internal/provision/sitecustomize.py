"""Notes what ansible-playbook reads on this computer, for devbox. Python imports this file by its name.

Each note is a kind, a subject and the subject's state at that moment, each ended by a zero byte.
"""

import os
import stat
import sys

WRITING = os.O_WRONLY | os.O_RDWR
CHANGES = {"os.remove": [0], "os.rename": [0, 1], "os.link": [1], "os.symlink": [1], "os.truncate": [0]}
STARTS = {"subprocess.Popen": 1, "os.exec": 1, "os.posix_spawn": 1, "os.spawn": 2, "os.system": 0}
TRANSPORTS = {"ssh", "scp", "sftp", "sshpass"}
# What these parts of Ansible write is about the run, and no part of it.
BOOKKEEPING = ("/logging/", "/plugins/callback/", "/callback_plugins/", "/plugins/cache/")
# These look at the computer only to start, or to word Ansible's messages.
STARTING = ("/sysconfig.py", "/sysconfig/__init__.py", "/gettext.py", "/uuid.py", "/distro.py", "/_distro.py", "/utils/display.py")
# These only pass a call on.
WRAPPERS = ("/os.py", "/posixpath.py", "/genericpath.py", "/shutil.py", "/subprocess.py", " os>", " posixpath>", " genericpath>")
TEMPLATING = ("/lookup", "/filter", "/jinja2/", "<template>")

real_stat, real_listdir = os.stat, os.listdir
library = os.path.dirname(os.__file__) + "/"
noted = set()
started = False


def callers(most=200):
    frame = sys._getframe(1)
    while frame and most:
        if frame.f_code.co_filename != __file__:
            most -= 1
            yield frame.f_code.co_filename
        frame = frame.f_back


def first_caller():
    return next((name for name in callers() if not name.endswith(WRAPPERS)), "")


def called_from(places, most=200):
    return any(place in caller for caller in callers(most) for place in places)


def note(kind, subject, state=""):
    os.write(notes, b"".join(os.fsencode(part).replace(b"\0", b"") + b"\0" for part in (kind, subject, state)))


def state_of(kind, path):
    try:
        status = real_stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return "%d %d" % (status.st_ino, status.st_ctime_ns)
        return "/" + ("/".join(real_listdir(path)) if kind == "list" else "")
    except (OSError, ValueError):
        return ""


def note_path(kind, path):
    if isinstance(path, int):
        return
    path = os.path.abspath(os.fsdecode(path or "."))
    folder, name = os.path.split(path)
    if folder.endswith("/__pycache__"):
        kind, path = "read", os.path.join(os.path.dirname(folder), name.split(".")[0] + ".py")
    is_python = path.startswith(installed) and "/ansible_collections/" not in path and not path.endswith("/ansible/release.py")
    if is_python or path in sys.path or path == program or name == "__pycache__" or (kind, path) in noted:
        return
    caller = first_caller()
    if caller.endswith(STARTING) and caller.startswith(installed):
        return
    if called_from(BOOKKEEPING):
        kind = "scratch" if kind == "write" else None
    elif kind != "scratch" and called_from(["/action/fetch.py"]):
        kind = "write"
    if kind and (kind, path) not in noted:
        noted.add((kind, path))
        note(kind, path, state_of(kind, path))


def note_program(command):
    words = [os.fsdecode(word) for word in ([command] if isinstance(command, (str, bytes)) else command)]
    caller = first_caller()
    if os.path.basename(words[0]) in TRANSPORTS and ("/connection" in caller or caller.endswith("/ssh_functions.py")):
        note("login", " ".join(words[:-1]))
    elif "/connection" in caller:
        note("run", "a task")
    elif not caller.startswith(library) or "-packages/" in caller:
        note("run", os.path.basename(caller) if "/lookup" in caller else os.path.basename(words[0]))


def note_start():
    """Says where Python finds Ansible, which a wrapper may change up to the first import."""
    global started
    started = True
    for folder in sys.path:
        note("path", os.path.abspath(folder))
    note("start", "")
    if only_start:
        note_launch()
        os._exit(0)


def note_launch():
    """Says what a wrapper has handed over. A variable may be secret, so only its digest is written."""
    from hashlib import sha256

    note("program", program)
    note("folder", os.getcwd())
    for argument in sys.argv[1:]:
        note("argument", argument)
    for name, value in os.environb.items():
        note("variable", name, sha256(name + b"=" + value).hexdigest()[:24])


def audit(event, arguments):
    if event == "import" and not started and arguments[0].partition(".")[0] == "ansible":
        note_start()
    elif event == "open":
        note_path("write" if arguments[2] & WRITING else "read", arguments[0])
    elif event in ("os.listdir", "os.scandir"):
        note_path("list", arguments[0])
    elif event == "os.mkdir":
        note_path("scratch", arguments[0])
    elif event in CHANGES:
        for at in CHANGES[event]:
            note_path("write", arguments[at])
    elif event in STARTS:
        note_program(arguments[STARTS[event]])


def watch_looks(name):
    real = getattr(os, name)

    def look(path, *arguments, **options):
        if options.get("dir_fd") is None and isinstance(path, (str, bytes, os.PathLike)):
            note_path("look", path)
        return real(path, *arguments, **options)

    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if real in abilities:
            abilities.add(look)
    setattr(os, name, look)


def watch_environment():
    real = type(os.environ).__getitem__

    def get(environment, name):
        if called_from(TEMPLATING, 5):
            note("env", name)
        return real(environment, name)

    type(os.environ).__getitem__ = get


def step_aside():
    """Leaves Python and its children as they would be without this file, and returns the user's own path."""
    own, _, others = os.environ.pop("PYTHONPATH").partition(":")
    sys.path.remove(own)
    if others:
        os.environ["PYTHONPATH"] = others
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        pass
    sys.modules.setdefault(__name__, this)
    return [os.path.abspath(path) for path in others.split(":") if path]


notes = os.open(os.environ.pop("DEVBOX_NOTES"), os.O_WRONLY | os.O_APPEND)
only_start = os.environ.pop("DEVBOX_ONLY_START", "")
program = os.path.abspath(getattr(sys, "argv", [""])[0])
users_path = step_aside()
installed = tuple(path + "/" for path in sys.path if path not in users_path) + ("/dev/", "/proc/", "/sys/")
if hasattr(sys, "addaudithook"):
    sys.addaudithook(audit)
    for function in ("stat", "lstat", "access"):
        watch_looks(function)
    watch_environment()
