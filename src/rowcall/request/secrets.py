"""Which values are secret, and keeping them out of all that is shown or stored."""

import base64
import hashlib
import html
import json
import mmap
import re
from collections.abc import Callable, Collection, Iterable
from itertools import takewhile
from typing import Any
from urllib.parse import quote, quote_plus, unquote

SHORTEST = 4
"""Masking a shorter value would garble messages, and show the value by doing so."""
LATEST = 6
MOST_SLOTS = 16

_TELLING = 6
_CUT = re.compile(r"\.\.\.|…|['\"] |['\"]?(\n|\Z)")

_CREDENTIAL = re.compile(
    r"(^|_)(auth|authorization|authentication|token|secret|passw(or)?d|passphrase|pwd|pass|credentials?|signature"
    r"|sig|session|sessionid|sid|cookie|jwt|bearer|appid|(api|app|access|auth|w)(key|token))($|_)|(^|_)key$"
)
_HARMLESS = re.compile(
    r"page|next|continuation|sync|cursor|sort|partition|idempotency|(type|url|name|method)$"
)
_URL_PARAMETER = re.compile(r"(?<=[?&])([^=&#?]+)=([^&#]+)")
_URL_PASSWORD = re.compile(r"(?<=://)([^/:@]*):([^/]+)(?=@)")
_JSON_MEMBER = re.compile(r'("([\w-]+)"\s*:\s*)("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*")')
_URLS = ("proxy", "database", "path", "input", "file", "navigate", "test", "request", "Referer", "referer")
_NOT_SENT: tuple[str, ...] = (
    *("columns", "paginate", "select", "match", "incremental"),
    *("values", "namespaces", "output"),
)

Marks = list[tuple[int, bytes]]
"""Where secrets were in some bytes, and the fingerprint of each."""


def is_credential(name: str) -> bool:
    words = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return bool(_CREDENTIAL.search(words)) and not _HARMLESS.search(words)


def split_scheme(name: str, value: str) -> tuple[str, str]:
    """`Bearer abc` as the word that is no secret, with its space, and the token."""
    match = re.fullmatch(r"([\w-]+ +)(\S+)", value) if "auth" in name.lower() else None
    return (match[1], match[2]) if match else ("", value)


def map_credentials(
    data: Any, change: Callable[[str, str], str], name: str = "", secret: bool = False, in_json: bool = False
) -> Any:
    """Flow data with `change(name, text)` in the place of each setting that holds a credential.

    `text` may hold placeholders. Within a URL, it is one parameter's value or the password, decoded.
    """
    if isinstance(data, dict):
        skipped = _NOT_SENT if name in ("", "steps", "input", "batch") else ("key",) if name == "tls" else ()
        # The text of a multipart field is as secret as the field's name says.
        secrets: Collection[str] = data if name == "cookies" else ("text",) if secret else ()
        if name == "auth" and data.get("type") == "login":
            skipped = ("token",)  # It says where the token is.
        elif name == "auth":
            # With no password, the user name is the API key.
            secrets = ("value",) if data.get("password") else ("value", "username")
        return {
            key: value
            if key in skipped
            else map_credentials(
                value, change, key, key in secrets or is_credential(str(key)), in_json or key == "json"
            )
            for key, value in data.items()
        }
    if isinstance(data, list):
        return [map_credentials(item, change, name, secret, in_json) for item in data]
    if isinstance(data, bool) or not isinstance(data, str | int):
        return data
    if secret:
        if (changed := change(name, str(data))) == str(data):
            return data
        # A secret is text, so the reference that replaces a number in a JSON body must say what it was.
        return changed.replace("}", "|number}") if isinstance(data, int) and in_json else changed
    if isinstance(data, str) and name == "json" and data.lstrip().startswith("{"):

        def member(match: re.Match[str]) -> str:
            plain = json.loads(match[3], strict=False)
            changed = change(match[2], plain) if is_credential(match[2]) else plain
            return match[0] if changed == plain else match[1] + json.dumps(changed)

        return _JSON_MEMBER.sub(member, data)
    if isinstance(data, str) and (str(name).endswith("url") or name in _URLS):

        def inside(match: re.Match[str], label: str, joint: str) -> str:
            plain = unquote(match[2])
            changed = change(label, plain) if is_credential(label) else plain
            return match[0] if changed == plain else match[1] + joint + changed

        data = _URL_PASSWORD.sub(lambda match: inside(match, "password", ":"), data)
        return _URL_PARAMETER.sub(lambda match: inside(match, match[1], "="), data)
    return data


class Secrets:
    """Every secret of a run, in each form in which it may travel."""

    def __init__(self) -> None:
        self.configured: list[str] = []
        """Those that the flow gives, as opposed to tokens that the run obtains."""
        self.forms: list[bytes] = []
        """Longest first."""
        self._numbers: dict[bytes, int] = {}
        self._lasting: list[bytes] = []
        self._passing: dict[str, dict[str, list[bytes]]] = {}

    def add(self, value: str, *, configured: bool = True) -> str:
        if configured and value and value not in self.configured:
            self.configured.append(value)
        if len(value) >= SHORTEST and value.encode() not in self._numbers:
            number = len(self.configured) if configured else 0
            self._numbers = dict.fromkeys(_forms(value), number) | self._numbers
            self._lasting = sorted(self._numbers, key=len, reverse=True)
            self._gather()
        return value

    def add_passing(self, slot: str, value: str) -> None:
        """A token or cookie that a server gave. Each slot keeps its latest few, so rotation costs no more."""
        if slot.startswith("cookie") and slot not in self._passing and len(self._passing) >= MOST_SLOTS:
            slot = "cookie"
        if len(value) >= SHORTEST and value not in (values := self._passing.setdefault(slot, {})):
            values[value] = _forms(value)
            if len(values) > LATEST:
                del values[next(iter(values))]
            self._gather()

    def adopt(self, other: "Secrets") -> None:
        """The tokens and cookies that another process of the run has met."""
        for slot, values in other._passing.items():
            for value in values:
                self.add_passing(slot, value)

    def _gather(self) -> None:
        passing = (form for values in self._passing.values() for forms in values.values() for form in forms)
        self.forms = sorted([*self._lasting, *passing], key=len, reverse=True)

    def has(self, text: str) -> bool:
        """This is a secret, in one of its forms."""
        return text.encode() in self.forms

    def within(self, data: bytes) -> bool:
        return any(form in data for form in self.forms)

    def mask(self, text: str) -> str:
        for form in map(bytes.decode, self.forms):
            text = text.replace(form, "***")
        # A message that was shortened may end in the middle of a secret.
        for form in map(bytes.decode, self.forms):
            at = text.find(form[:_TELLING]) if len(form) > _TELLING else -1
            while at >= 0:
                end = at + sum(takewhile(bool, map(str.__eq__, form, text[at : at + len(form)])))
                if _CUT.match(text, end):
                    text = f"{text[:at]}***{text[end:]}"
                at = text.find(form[:_TELLING], at + 1)
        return text

    def anonymous(self, data: bytes, numbered: bool = True) -> bytes:
        """`data` as it would be under other credentials too. What a server gave stays, as it may be an id.

        `numbered` tells the flow's secrets apart by their order.
        """
        for form in self._lasting:
            if data.find(form) >= 0:
                data = data.replace(form, b"\0%d\0" % (numbered and self._numbers[form]))
        return data

    def fingerprints(self, salt: bytes, others: Iterable[bytes]) -> set[str]:
        """One for each configured secret, and for each of `others`."""
        return {_fingerprint(each, salt).hex() for each in (*map(str.encode, self.configured), *others)}

    def fingerprint(self, salt: bytes, account: bytes) -> bytes:
        return _fingerprint("\0".join(self.configured).encode() + account, salt)

    def hide(self, data: bytearray | mmap.mmap, salt: bytes) -> Marks:
        """Overwrite each secret with stars."""
        marks = []
        for form in self.forms:
            at = data.find(form, 0)
            while at >= 0:
                data[at : at + len(form)] = b"*" * len(form)
                marks.append((at, _fingerprint(form, salt)))
                at = data.find(form, at + len(form))
        return marks

    def restore(self, data: bytearray | mmap.mmap, marks: Marks, salt: bytes) -> bool:
        """Undo `hide`. False if stars remain, for a secret that this run does not have."""
        known = {_fingerprint(form, salt): form for form in self.forms}
        for at, fingerprint in marks:
            if form := known.get(fingerprint):
                data[at : at + len(form)] = form
        return all(fingerprint in known for _, fingerprint in marks)


def _forms(value: str) -> list[bytes]:
    quoted = json.dumps(value)[1:-1]
    forms = [
        value,
        quote(value, safe=""),
        quote(value),
        quote_plus(value),
        html.escape(value),
        unquote(value),
    ]
    forms += [quoted, quoted.replace("/", "\\/"), json.dumps(value, ensure_ascii=False)[1:-1]]
    forms += [re.sub(r"%..", lambda match: match[0].lower(), forms[1]), quote(forms[1], safe="")]
    forms += [
        html.escape(value, quote=False),
        html.escape(value).replace("&#x27;", "&apos;"),
        repr(value)[1:-1],
    ]
    forms += [base64.b64encode(value.encode()).decode().rstrip("="), value.strip()]
    return [form.encode() for form in dict.fromkeys(forms) if len(form) >= SHORTEST]


def _fingerprint(value: bytes, salt: bytes) -> bytes:
    return hashlib.blake2b(value, key=salt, digest_size=12).digest()
