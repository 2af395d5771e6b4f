"""The cookies that servers set during one run. Each goes back to the origin that set it, whatever its Domain."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from math import inf

import msgspec

from rowcall.reply.message import Reply
from rowcall.request.message import Headers, Request
from rowcall.request.secrets import Secrets, is_credential
from rowcall.request.urls import origin_of

MOST_COOKIES = 180
"""For one origin, as in a browser. The oldest go first."""
LONGEST_COOKIE = 8192

Origin = tuple[str, str, int]
Cookies = dict[Origin, dict[tuple[str, str], tuple[str, float]]]
_URL = re.compile(r"([^/]*//[^/?#]*)([^?#]*)")
_SESSION = re.compile(r"sess|sid$|[cx]srf|auth|token|login", re.IGNORECASE)
_origin: Callable[[str], Origin] = lru_cache(1024)(origin_of)


class Jar:
    def __init__(self, secrets: Secrets) -> None:
        self.origins: Cookies = {}
        """The value and the end of each cookie, by its path and name."""
        self.logging_in = False
        """Every cookie that is set now is a credential, whatever its name."""
        self.taken = 0
        self._secrets = secrets
        self._last: tuple[Headers, dict[str, str], Headers] = (), {}, ()

    def take(self, url: str, reply: Reply) -> None:
        origin, asked = _split(url)
        for line in (value for name, value in reply.headers() if name == "set-cookie"):
            pair, *rest = line.split(";")
            name, equals, value = (part.strip() for part in pair.partition("="))
            if not (name and equals) or len(pair) > LONGEST_COOKIE or re.search(r"[\0-\x1f\x7f]", pair):
                continue
            about = {
                key.strip().lower(): text.strip() for key, _, text in (each.partition("=") for each in rest)
            }
            path = about["path"] if about.get("path", "").startswith("/") else asked.rpartition("/")[0] or "/"
            cookies = self.origins.setdefault(origin, {})
            known = cookies.pop((path, name), ("", 0))[0]
            if (end := _end(about)) > time.time():
                cookies[path, name] = value, end
                self.taken += 1
                secret = self.logging_in or is_credential(name) or _SESSION.search(name)
                if secret and value != known and len(value) >= 8:
                    self._secrets.add_passing(f"cookie {name}", value.strip('"'))
            if len(cookies) > MOST_COOKIES:
                del cookies[next(iter(cookies))]

    def adopt(self, cookies: Cookies) -> None:
        """Those of another process of the run."""
        for origin, own in cookies.items():
            self.origins.setdefault(origin, {}).update(own)

    def add(self, request: Request) -> Request:
        """A cookie that the server set replaces a configured one of the same name."""
        origin, asked = _split(request.url)
        now = time.time()
        cookies = {
            name: value
            for (path, name), (value, end) in sorted(self.origins.get(origin, {}).items())
            if end > now and (asked == path or asked.startswith(path if path[-1] == "/" else path + "/"))
        }
        if not cookies:
            return request
        if self._last[0] is not request.headers or self._last[1] != cookies:
            self._last = request.headers, cookies, request.with_cookies(cookies).headers
        return msgspec.structs.replace(request, headers=self._last[2])


def _split(url: str) -> tuple[Origin, str]:
    match = _URL.match(url)
    assert match
    return _origin(match[1]), match[2] or "/"


def _end(about: dict[str, str]) -> float:
    if re.fullmatch(r"-?[0-9]{1,18}", about.get("max-age", "")):
        return time.time() + int(about["max-age"])
    with suppress(ValueError, OverflowError):
        if moment := parsedate_tz(about.get("expires", "")):
            return mktime_tz(moment)
    return inf
