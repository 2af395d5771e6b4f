"""A reply from a public host may not steer a call to a loopback, private or link-local address."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import unquote

from rowcall.http.faults import Unanswered
from rowcall.request.urls import origin_of

Resolve = Callable[[str], Awaitable[list[str]]]
"""A host name's addresses. None at all if it does not resolve."""

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_LOCAL_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa")


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        # These forms carry an IPv4 address, and reach it.
        last = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 or int(ip) < 2**32 else None
        ip = ip.ipv4_mapped or ip.sixtofour or last or ip
    return ip.is_global and not ip.is_multicast and not getattr(ip, "is_site_local", False)


def look_up(host: str) -> list[str]:
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, ValueError):
        return []


def host_of(url: str) -> str:
    return unquote(origin_of(url)[1]).lower()


def _written_address(host: str) -> str | None:
    """The address, if the host is one in any spelling, such as `2130706433` or `0x7f.1`."""
    if f".{host}".rstrip(".").endswith(".localhost"):
        return "127.0.0.1"
    try:
        return str(
            ipaddress.ip_address(host)
            if ":" in host
            else socket.inet_ntoa(socket.inet_aton(host.rstrip(".")))
        )
    except (OSError, ValueError):
        return None


def _sounds_public(host: str) -> bool:
    """For a name that only a proxy can resolve."""
    return "." in host.rstrip(".") and not host.rstrip(".").endswith(_LOCAL_NAMES)


class Reach:
    """The rule, for one run. Its only I/O is through `resolve`."""

    def __init__(self, resolve: Resolve) -> None:
        self._resolve = resolve
        self.public: dict[str, bool] = {}

    def saw(self, host: str, address: str) -> None:
        """A reply came from this address. What the name resolves to later cannot make it private."""
        if address and is_public(address):
            self.public[host] = True

    async def addresses(self, host: str) -> list[str]:
        return [written] if (written := _written_address(host)) else await self._resolve(host)

    async def _first_public(self, hosts: Iterable[str]) -> str | None:
        for host in list(hosts):
            if host not in self.public:
                found = await self.addresses(host)
                self.public.setdefault(host, any(map(is_public, found)) if found else _sounds_public(host))
            if self.public[host]:
                return host
        return None

    async def check(self, leaders: Iterable[str], url: str, *, proxied: bool) -> list[str]:
        """`leaders` are the hosts whose replies may have chosen `url`. Raises Unanswered.

        Gives the addresses to which the call must keep, so that a second look-up cannot lead elsewhere.
        """
        if not (leader := await self._first_public(leaders)):
            return []
        host = host_of(url)
        found = await self.addresses(host)
        if not found and not proxied:
            raise Unanswered("dns", f"Could not resolve host: {host}", sent=False)
        if not (all(map(is_public, found)) if found else _sounds_public(host)):
            raise Unanswered(
                "other",
                f"{host} is a private address, and a reply from the public host {leader} may not lead there. "
                "If you mean to call it, write that server's name in the flow",
                sent=False,
            )
        return [] if _written_address(host) else found
