"""A real HTTP server on loopback whose answers a test scripts."""

import json
import socket
import ssl
import struct
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote


@dataclass
class Seen:
    """A request, as the server got it."""

    method: str
    target: str
    headers: dict
    """With names in lower case."""
    body: bytes
    time: float

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def last(self):
        """The last path segment, decoded."""
        return unquote(self.path.rpartition("/")[2])

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    """Bytes and text go out as they are, None as nothing, and all else as JSON."""

    body: object = None
    status: int = 200
    headers: dict | list = field(default_factory=dict)
    fault: str | None = None
    """`reset` drops the connection with no reply, `cut` halfway through the body; `drip` sends a byte at a time."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def answer(self):
        api = self.server.api
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.command, self.requestline.split(" ")[1], headers, body, time.monotonic())
        with api.lock:
            api.seen.append(seen)
            api.busy += 1
            api.most_at_once = max(api.most_at_once, api.busy)
        try:
            answer = api.handler(seen)
        except Exception as error:
            api.errors.append(error)
            answer = Answer(repr(error), 418)
        finally:
            with api.lock:
                api.busy -= 1
        self.write(answer if isinstance(answer, Answer) else Answer(answer))

    def write(self, answer):
        if answer.fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        headers = list(answer.headers.items() if isinstance(answer.headers, dict) else answer.headers)
        body = b"" if answer.body is None else answer.body
        if not isinstance(body, str | bytes):
            body = json.dumps(body)
            if not any(name.lower() == "content-type" for name, _ in headers):
                headers.append(("Content-Type", "application/json"))
        body = body.encode() if isinstance(body, str) else body
        lines = [f"HTTP/1.1 {answer.status} {self.responses.get(answer.status, ['Status'])[0]}"]
        lines += [f"{name}: {value}" for name, value in [*headers, ("Content-Length", len(body))]]
        head = "\r\n".join([*lines, "", ""]).encode("latin-1")
        if answer.fault == "drip":
            self.wfile.write(head)
            for at in range(min(len(body), 200)):
                self.wfile.write(body[at : at + 1])
                time.sleep(0.05)
        else:
            sent = b"" if self.command == "HEAD" else body[: len(body) // 2] if answer.fault else body
            self.wfile.write(head + sent)
        self.close_connection = bool(answer.fault)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """Clients that hang up are part of the tests."""


class Api:
    """`handler` takes a Seen, and gives an Answer or just a body."""

    def __init__(self, handler, tls: ssl.SSLContext | None = None):
        self.handler = handler
        self.seen = []
        self.errors = []
        self.lock = threading.Lock()
        self.busy = self.most_at_once = 0
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.api = self
        if tls:
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
