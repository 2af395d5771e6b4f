"""Where `${secret:NAME}` comes from."""

import os
import re

from rowcall.errors import SettingError


def variable_of(name: str) -> str:
    return "ROWCALL_SECRET_" + re.sub(r"\W", "_", name).upper()


def get_secret(name: str) -> str:
    if (value := os.environ.get(variable_of(name))) is None:
        raise SettingError(
            f"the secret `{name}` is not set. Run `rowcall secret set {name}`, or set {variable_of(name)}"
        )
    return value
