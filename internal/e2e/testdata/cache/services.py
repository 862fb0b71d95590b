"""Two services: a database, and a client that holds one connection to it and passes its own clients' lines on."""
import os, socket, socketserver, sqlite3, sys, time


class Database(socketserver.StreamRequestHandler):
    def handle(self):
        data = sqlite3.connect("/data/rows.db", isolation_level=None)
        for line in self.rfile:
            rows = data.execute(line.decode()).fetchall()
            self.wfile.write(("%s from port %d\n" % (rows, self.client_address[1])).encode())


class Client(socketserver.StreamRequestHandler):
    def handle(self):
        question = self.rfile.readline()
        if not question:
            return
        database.write(question)
        self.wfile.write(database.readline())


def note_restore():
    """Notes what a service sees half a second after a restore, which is before devbox can have logged in."""
    def lead():
        with open("/sys/class/rtc/rtc0/since_epoch") as clock:
            return int(clock.read()) - time.monotonic()

    while True:
        before = lead()
        while lead() < before + 2:
            time.sleep(0.02)
        time.sleep(0.5)
        with open("/run/seen", "w") as seen:
            print("%d seconds behind" % abs(lead() + time.monotonic() - time.time()), file=seen)


socketserver.TCPServer.allow_reuse_address = True
if sys.argv[1] == "database":
    socketserver.ThreadingTCPServer(("", 7000), Database).serve_forever()
if os.fork() == 0:
    note_restore()
database = socket.create_connection(("db", 7000)).makefile("rwb", 0)
socketserver.TCPServer(("", 7000), Client).serve_forever()
