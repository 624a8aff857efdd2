"""Loopback servers that fail as they are told."""

import json
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    status: int
    body: object = field(default_factory=lambda: {"error": {"message": "No."}, "message": "No."})
    headers: dict = field(default_factory=dict)

    def __call__(self, handler):
        body = (self.body if isinstance(self.body, str) else json.dumps(self.body)).encode()
        handler.send_response(self.status)
        for key, value in {"Content-Type": "application/json", "Content-Length": len(body), **self.headers}.items():
            handler.send_header(key, value)
        handler.end_headers()
        handler.wfile.write(body)


def hang_up(handler):
    pass


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.rfile.close()
    handler.connection.close()


def cut_short(handler):
    handler.wfile.write(
        b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\nff\r\n{"a"'
    )


def silence(handler):
    with suppress(OSError):
        handler.rfile.read()  # until the client gives up


class Service(ThreadingHTTPServer):
    """Gives `answer` to every request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = Answer(200)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.answer(self)

    do_POST = do_GET

    def log_message(self, *_):
        pass
