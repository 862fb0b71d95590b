# shellcheck shell=sh
# Reaching a server in a guest whose sshd forwards no ports.

# relay ADDRESS PORT joins the standard streams to a TCP connection. A cloud image has Python, for cloud-init.
relay() {
  if has busybox && busybox nc --help 2>&1 | grep -q Usage; then exec busybox nc "$1" "$2"; fi
  has python3 || {
    echo 'sshd does not allow TCP forwarding, and the guest has neither BusyBox nor Python' >&2
    exit 1
  }
  exec python3 -IS -c 'import os, socket, sys, threading
server = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def send():
    for data in iter(lambda: os.read(0, 65536), b""): server.sendall(data)
    server.shutdown(socket.SHUT_WR)
threading.Thread(target=send, daemon=True).start()
for data in iter(lambda: server.recv(65536), b""): sys.stdout.buffer.write(data); sys.stdout.buffer.flush()' "$1" "$2"
}
