"""Where `${secret:NAME}` comes from: the environment, and else the per-user vault."""

import os
import re

from rowcall.auth import vault
from rowcall.errors import SettingError, UsageError

MAX_SECRET = 100_000


def variable_of(name: str) -> str:
    return "ROWCALL_SECRET_" + re.sub(r"\W", "_", name).upper()


def find_secret(name: str) -> str | None:
    # A CI system gives a secret that it lacks as an empty variable.
    return os.environ.get(variable_of(name)) or vault.read().secrets.get(name)


def get_secret(name: str) -> str:
    if (value := find_secret(name)) is None:
        raise SettingError(
            f"the secret `{name}` is not set. Run `rowcall secret set {name}`, or set {variable_of(name)}"
        )
    return value


def check_name(name: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,100}", name):
        # The name is not repeated, since it may be NAME=VALUE.
        raise UsageError("the name of a secret has only letters, digits, `_`, `-` and `.`")


def set_secret(name: str, value: str) -> None:
    check_name(name)
    if not value or len(value) > MAX_SECRET:
        raise UsageError(f"a secret has from 1 to {MAX_SECRET:,} characters, and this one has {len(value):,}")
    with vault.changing() as contents:
        contents.secrets[name] = value


def list_secrets() -> list[str]:
    """The names of the stored secrets."""
    return sorted(vault.read().secrets)


def delete_secret(name: str) -> None:
    if name not in list_secrets():
        raise UsageError(f"there is no stored secret `{name}`. `rowcall secret list` shows the names")
    with vault.changing() as contents:
        contents.secrets.pop(name, None)
