"""A call that got no whole reply, in the user's words."""

from typing import Literal

import pycurl

Kind = Literal["dns", "connect", "tls", "proxy", "timeout", "cut", "size", "other"]

_KINDS: dict[int, Kind] = {
    code: kind  # type: ignore[misc]
    for kind, codes in {
        "dns": [pycurl.E_COULDNT_RESOLVE_HOST],
        "connect": [pycurl.E_COULDNT_CONNECT, pycurl.E_SSL_CONNECT_ERROR],
        "proxy": [pycurl.E_COULDNT_RESOLVE_PROXY, 97],
        "tls": [
            pycurl.E_SSL_CERTPROBLEM,
            pycurl.E_SSL_CIPHER,
            pycurl.E_SSL_CACERT,
            pycurl.E_SSL_CACERT_BADFILE,
            98,
        ],
        "timeout": [pycurl.E_OPERATION_TIMEDOUT],
        # 16 and 92 are faults of an HTTP/2 connection and of one stream; 42 is our refusal to send twice.
        "cut": [pycurl.E_PARTIAL_FILE, pycurl.E_GOT_NOTHING, pycurl.E_SEND_ERROR, pycurl.E_RECV_ERROR]
        + [pycurl.E_BAD_CONTENT_ENCODING, pycurl.E_SEND_FAIL_REWIND, pycurl.E_WEIRD_SERVER_REPLY, 16, 42, 92],
        "size": [pycurl.E_FILESIZE_EXCEEDED],
    }.items()
    for code in codes
}


class Unanswered(Exception):
    """`sent` is false only if the request is known not to have reached the server."""

    def __init__(self, kind: Kind, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.kind = kind
        self.sent = sent

    @property
    def passing(self) -> bool:
        """Another attempt may go better."""
        return self.kind in ("dns", "connect", "timeout", "cut")


def unanswered(code: int, detail: str, *, sent: bool, timeout: float, max_response: int) -> Unanswered:
    kind = _KINDS.get(code, "other")
    if "CONNECT tunnel failed" in detail:
        kind = "proxy"
    elif ("alert" in detail and "certificate" in detail) or "wrong version number" in detail:
        kind = "tls"
    message = {
        "timeout": f"no whole reply within the `timeout` of {timeout:g}s" if sent else f"timed out: {detail}",
        "size": f"the reply is larger than `max_response` ({max_response:,} bytes)",
        "cut": "the connection was cut before the reply was whole" + ("" if code == 42 else f" ({detail})"),
        "tls": f"TLS failed: {detail}. For a private authority or a client certificate, set `tls`",
        "proxy": f"the proxy failed: {detail}",
    }.get(kind, detail)
    return Unanswered(kind, message, sent=sent)
