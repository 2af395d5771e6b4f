"""Taking the credentials out of a flow that is to be written down."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from rowcall.auth.store import find_secret, set_secret
from rowcall.errors import UsageError
from rowcall.request.placeholders import parse
from rowcall.request.secrets import map_credentials, split_scheme
from rowcall.values.keys import unused

Data = dict[str, Any]


def slug(text: str) -> str:
    text = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_").lower()[:80]


def literal(text: str) -> str:
    """A template that gives exactly this text."""
    return text.replace("${", "$${")


def exact(written: str) -> int | Decimal:
    """A JSON number with a fraction or an exponent, as a value that a flow file can hold."""
    if re.search(r"[eE][-+]?0*[1-9]\d{3}", written):
        raise UsageError(f"the number {written[:40]} has too many digits for a flow file")
    number = Decimal(written)
    return number if "." in format(number, "f") else int(number)


def map_texts(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {map_texts(key, change): map_texts(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [map_texts(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def with_references(data: Data, prefix: str) -> tuple[Data, dict[str, str]]:
    """The flow with `${secret:…}` for each credential that is written out, and their values by name."""
    secrets: dict[str, str] = {}

    def refer(name: str, template: str) -> str:
        pieces = parse(template)
        if not pieces or not all(isinstance(piece, str) for piece in pieces):
            return template
        scheme, value = split_scheme(name, "".join(map(str, pieces)))
        label = unused(slug(f"{prefix}_{name}"), lambda label: secrets.get(label, value) != value)
        secrets[label] = value
        return f"{scheme}${{secret:{label}}}"

    # A connection may be called anything, `auth` or `cookies` too.
    connections = {name: map_credentials(each, refer) for name, each in data.get("connections", {}).items()}
    rest = map_credentials({key: each for key, each in data.items() if key != "connections"}, refer)
    return {key: connections if key == "connections" else rest[key] for key in data}, secrets


def keep_secrets(data: Data, secrets: dict[str, str]) -> tuple[Data, list[str]]:
    """Store the secrets. One whose name holds another value, which some other flow needs, gets a new name."""
    names: dict[str, str] = {}
    for name, value in secrets.items():

        def taken(label: str, name: str = name, value: str = value) -> bool:
            return (label != name and label in secrets) or find_secret(label) not in (None, value)

        names[name] = unused(name, taken)
        set_secret(names[name], value)

    def renamed(text: str) -> str:
        return re.sub(r"(?<=\$\{secret:)[^}|]+", lambda match: names.get(match[0], match[0]), text)

    return map_texts(data, renamed), list(names.values())
