"""Who may use the page: a browser on this machine that was given the token, from the page's own origin."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
        "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _same(given: str | None, secret: str | None) -> bool:
    return bool(given and secret and secrets.compare_digest(given.encode(errors="replace"), secret.encode()))


class Guard:
    def __init__(self, app: ASGIApp, port: int, token: str, ticket: str) -> None:
        """`ticket` does for `token` once. It goes on a browser's command line, which other users can read."""
        self.app = app
        self._ticket: str | None = ticket
        self._token = token
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}
        self._cookie = f"rowcall_{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        connection = HTTPConnection(scope)
        given = connection.query_params.get("token")
        invited = _same(given, self._token) or _same(given, self._ticket)
        if reason := self._refusal(connection, invited):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await PlainTextResponse(reason, 403, _HEADERS)(scope, receive, send)

        if _same(given, self._ticket):
            self._ticket = None

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if invited:
                    headers.append(
                        "Set-Cookie", f"{self._cookie}={self._token}; Path=/; HttpOnly; SameSite=Strict"
                    )
            await send(message)

        return await self.app(scope, receive, sending)

    def _refusal(self, connection: HTTPConnection, invited: bool) -> str | None:
        host, origin = connection.headers.get("host"), connection.headers.get("origin")
        if host not in self._hosts:
            return "This page answers only at 127.0.0.1 and localhost."
        reads = connection.scope.get("method") in ("GET", "HEAD")
        # Another port of this machine counts as the same site, so the browser sends the cookie from there too.
        elsewhere = not invited and connection.headers.get("sec-fetch-site") in ("same-site", "cross-site")
        if elsewhere or (origin != f"http://{host}" and (origin is not None or not reads)):
            return "This page takes no requests from other sites."
        if not invited and not _same(connection.cookies.get(self._cookie), self._token):
            return "Open the address that `rowcall ui` printed when it started. It ends in ?token=..."
        return None
