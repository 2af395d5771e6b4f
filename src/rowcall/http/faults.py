"""A call that got no whole reply, in the user's words."""

from typing import Literal

from rowcall.errors import RunStopped, in_pieces

Kind = Literal["dns", "connect", "tls", "proxy", "timeout", "cut", "size", "credentials", "other"]

# By libcurl's error numbers, since pycurl has no name for several.
_CODES: dict[Kind, list[int]] = {
    "dns": [6],
    "connect": [7, 35],
    "proxy": [5, 97],
    "tls": [58, 59, 60, 77, 98],
    "credentials": [67, 94],
    "timeout": [28],
    "cut": [8, 16, 18, 42, 52, 55, 56, 61, 65, 92],
    "size": [63],
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes}
_TLS_WORDS = ("wrong version number", "private key")
_SECOND_SEND_REFUSED = 42


class Unanswered(Exception):
    """`sent` is false only if the request is known not to have reached the server."""

    def __init__(self, kind: Kind, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.kind = kind
        self.sent = sent

    def __reduce__(self) -> tuple[object, ...]:
        return in_pieces(self)

    @property
    def passing(self) -> bool:
        """Another attempt may go better."""
        return self.kind in ("dns", "connect", "timeout", "cut") or "over proxy" in str(self)


class LoginFailed(RunStopped):
    """No call for data can be made. `fault` is `credentials`, `endpoint`, or the kind of an Unanswered."""

    def __init__(self, message: str, fault: str) -> None:
        super().__init__(message)
        self.fault = fault


def unanswered(code: int, detail: str, *, sent: bool, timeout: float, max_response: int) -> Unanswered:
    kind = _KINDS.get(code, "other")
    if "CONNECT tunnel failed" in detail or (code == 7 and "over proxy" in detail):
        kind = "proxy"
    elif ("alert" in detail and "certificate" in detail) or any(words in detail for words in _TLS_WORDS):
        kind = "tls"
    message = {
        "timeout": f"no whole reply within the `timeout` of {timeout:g}s" if sent else f"timed out: {detail}",
        "size": f"the reply is larger than `max_response` ({max_response:,} bytes)",
        "cut": "the connection was cut before the reply was whole"
        + ("" if code == _SECOND_SEND_REFUSED else f" ({detail})"),
        "tls": f"TLS failed: {detail}. For a private authority or a client certificate, set `tls`",
        "proxy": f"the proxy failed: {detail}",
    }.get(kind, detail)
    return Unanswered(kind, message, sent=sent)
