"""The servers of "the internet", "the LAN" and the user's computer. Each answers on TCP and UDP, and notes whom."""

import http.server
import socket
import socketserver
import struct
import sys
import threading

NAMES = {
    "allowed.test": ["203.0.113.10", "2001:db8:113::10"],
    "six.allowed.test": ["2001:db8:113::10"],
    "forbidden.test": ["203.0.113.20", "2001:db8:113::20"],
    "lan.allowed.test": ["192.168.77.10"],
    "host.allowed.test": ["203.0.113.1"],
}


def note(text):
    with open(sys.argv[1], "a") as log:
        print(text, file=log)


class Web(http.server.SimpleHTTPRequestHandler):
    def setup(self):
        note("tcp " + self.request.getsockname()[0])
        super().setup()

    def log_message(self, *_):
        pass


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        note("udp " + self.server.server_address[0])
        self.request[1].sendto(self.request[0], self.client_address)


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        query, labels, at = self.request[0], [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode())
            at += query[at] + 1
        name, kind = ".".join(labels), query[at + 2]
        note("dns " + name)
        packed = [socket.inet_pton(family_of(address), address) for address in NAMES.get(name, [])]
        packed = [address for address in packed if len(address) == {1: 4, 28: 16}.get(kind)]
        answer = query[:2] + struct.pack("!5H", 0x8180 if name in NAMES else 0x8183, 1, len(packed), 0, 0) + query[12:at + 5]
        for address in packed:
            answer += struct.pack("!3HIH", 0xC00C, kind, 1, 60, len(address)) + address
        self.request[1].sendto(answer, self.client_address)


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def serve(kind, address, port, handler):
    server = type("Server", (kind,), {"address_family": family_of(address), "allow_reuse_address": True})
    threading.Thread(target=server((address, port), handler).serve_forever).start()


for own in sys.argv[2:]:
    for number in (8080, 8081):
        serve(socketserver.ThreadingTCPServer, own, number, Web)
        serve(socketserver.UDPServer, own, number, Echo)
    serve(socketserver.UDPServer, own, 53, Names)
print("ready", flush=True)
