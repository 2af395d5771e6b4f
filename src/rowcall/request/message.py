"""A request, ready to send."""

from typing import IO, Protocol

import msgspec

Headers = tuple[tuple[str, str], ...]


class Upload(Protocol):
    """A body that is read while it is sent."""

    size: int
    identity: bytes
    """The same in every run that would send the same bytes."""

    def open(self) -> IO[bytes]: ...


class Request(msgspec.Struct, gc=False):
    method: str
    url: str
    """ASCII, and encoded already."""
    headers: Headers = ()
    body: bytes | Upload | None = None
    trusted: bool = True
    """It goes to the origin that the connection's credentials belong to."""

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers if key.lower() == name.lower()), None)

    def with_header(self, name: str, value: str) -> "Request":
        others = (pair for pair in self.headers if pair[0].lower() != name.lower())
        return msgspec.structs.replace(self, headers=(*others, (name, value)))

    def with_url(self, url: str) -> "Request":
        return msgspec.structs.replace(self, url=url)

    def abroad(self, url: str) -> "Request":
        """The same call to another origin, which gets nothing that was configured for this one."""
        kept = ("user-agent", "accept", "content-type")
        return Request(
            self.method, url, tuple(h for h in self.headers if h[0].lower() in kept), self.body, False
        )
