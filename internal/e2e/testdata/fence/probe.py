"""Tries each HOST:PORT over TCP and UDP, and prints those that answer, and those whose TCP hangs."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor

PATIENCE = 5
QUERY = b"id\1\0\0\1" + bytes(6) + b"\x09forbidden\4test\0\0\1\0\1"


def attempt(target, kind):
    host, _, port = target.rpartition(":")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=kind)[0]
        with socket.socket(family, kind) as conn:
            conn.settimeout(PATIENCE)
            conn.connect(address)
            conn.send(QUERY if port == "53" else b"HEAD / HTTP/1.0\r\n\r\n")
            return "answers" if conn.recv(1) else ""
    except TimeoutError:
        return "hangs" if kind == socket.SOCK_STREAM else ""
    except OSError:
        return ""


def probe(target):
    return target, attempt(target, socket.SOCK_STREAM), attempt(target, socket.SOCK_DGRAM)


for tried, over_tcp, over_udp in ThreadPoolExecutor(32).map(probe, sys.argv[1:]):
    if over_tcp or over_udp:
        print(tried if over_tcp == over_udp else f"{tried}:tcp={over_tcp},udp={over_udp}")
