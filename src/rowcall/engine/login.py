"""OAuth 2's authorization code grant, with PKCE. The code comes to a loopback address, or is pasted."""

import queue
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from rowcall.auth.grants import OAuthGrant
from rowcall.auth.signers import setting
from rowcall.engine.probe import Observe, open_connection
from rowcall.errors import RowError, SettingError
from rowcall.flow.auth import OAuth2
from rowcall.flow.connection import Connection
from rowcall.flow.load import Job
from rowcall.http.client import Client
from rowcall.http.faults import LoginFailed

_LOOPBACK = {"127.0.0.1": "127.0.0.1", "localhost": "127.0.0.1", "::1": "::1"}


class BrowserLogin:
    """Get one from `begin_login`, send the user to `url`, and `wait`."""

    def __init__(self, client: Client, stack: ExitStack) -> None:
        auth, access = client.spec.auth, client.access
        if not (isinstance(auth, OAuth2) and auth.grant == "authorization_code"):
            raise SettingError(
                "only `{type: oauth2, grant: authorization_code}` logs in through a browser. "
                f"To try this connection, run `rowcall test {client.name}`",
                "auth",
            )
        assert access and isinstance(access.grant, OAuthGrant)
        self._client, self._access, self._grant = client, access, access.grant
        self._state, self._verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(48)
        self._answers: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        self.listening = False
        """False if `redirect_uri` is not a free port of this machine, so that the code must be pasted."""
        constants = client.session.constants
        self.redirect_uri = setting(auth, "redirect_uri", constants)
        try:
            self._listen(stack)
        except ValueError:
            raise SettingError("this is not a valid URL", "auth", "redirect_uri") from None
        base_url = constants.expand(client.spec.base_url or "")
        try:
            self.url = self._grant.authorize_url(base_url, self.redirect_uri, self._state, self._verifier)
        except RowError as error:
            raise SettingError(str(error), "auth", "authorize_url") from None

    def _listen(self, stack: ExitStack) -> None:
        parts, state, answers = urlsplit(self.redirect_uri), self._state, self._answers
        if parts.scheme != "http" or parts.hostname not in _LOOPBACK:
            return

        class Callback(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                fields = dict(parse_qsl(self.path.partition("?")[2]))
                ours = secrets.compare_digest(fields.get("state", "").encode(), state.encode())
                self.send_response(200 if ours else 400)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(
                    b"You can close this page and go back to rowcall."
                    if ours
                    else b"This is not the awaited login."
                )
                if ours:
                    answers.put(fields)

            def log_message(self, *args: object) -> None:
                """It would print the code."""

        class Server(ThreadingTCPServer):
            address_family = socket.AF_INET6 if parts.hostname == "::1" else socket.AF_INET
            allow_reuse_address = not hasattr(
                socket, "SO_EXCLUSIVEADDRUSE"
            )  # Windows would share a busy port.
            daemon_threads = True

        with suppress(OSError):
            address = _LOOPBACK[parts.hostname], 80 if parts.port is None else parts.port
            server = stack.enter_context(Server(address, Callback))
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(server.shutdown)
            self.listening = True
            if parts.port == 0:
                self.redirect_uri = self.redirect_uri.replace(":0", f":{server.server_address[1]}", 1)

    def paste(self, text: str) -> None:
        """The address that the browser ended at, or the code alone. Any thread may call this."""
        text = text.strip()
        fields = dict(parse_qsl(text.partition("#")[0].rpartition("?")[2]))
        if "://" in text and "code" in fields:
            fields.setdefault("state", "")  # An address must show that it answers this login.
        self._answers.put(
            fields if fields.keys() & {"code", "error"} or "://" in text else {"code": unquote(text)}
        )

    def cancel(self) -> None:
        """End the wait. Any thread may call this."""
        self._answers.put({})

    def wait(self, seconds: float = 600) -> None:
        """Take the code, trade it for tokens and store them. Raises LoginFailed."""
        try:
            fields = self._answers.get(timeout=seconds)
        except queue.Empty:
            raise LoginFailed(f"no answer came from the browser within {seconds:g}s", "timeout") from None
        if fields.get("state", self._state) != self._state:
            raise LoginFailed("that address belongs to another login. Log in again", "credentials")
        if "error" in fields:
            said = ": ".join(filter(None, [fields["error"], fields.get("error_description")]))
            raise LoginFailed(f"the provider refused the login: {said[:300]}", "credentials")
        if not fields.get("code"):
            raise LoginFailed("no code was given, so nothing was stored", "credentials")
        send, session = self._access.login_sender(self._client), self._client.session
        token = session.complete(self._grant.redeem(send, fields["code"], self.redirect_uri, self._verifier))
        session.complete(self._access.keep(token))


@contextmanager
def begin_login(
    name: str, job: Job | None = None, *, spec: Connection | None = None, observe: Observe | None = None
) -> Iterator[BrowserLogin]:
    """The connection is `spec`, or else the one of that name in `job` or among the shared ones."""
    with open_connection(name, job, spec, observe) as client, ExitStack() as stack:
        yield BrowserLogin(client, stack)


def log_out(name: str, job: Job | None = None) -> None:
    """Delete the connection's stored tokens."""
    with open_connection(name, job) as client:
        if client.access and client.access.stored:
            client.access.stored.forget()
