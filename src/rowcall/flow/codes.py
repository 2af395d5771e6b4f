"""Lists of status codes, such as `403, 429, 500-599`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from rowcall.flow.base import listed


def parse_codes(text: str) -> frozenset[int]:
    codes: set[int] = set()
    for part in filter(None, map(str.strip, text.split(","))):
        match = re.fullmatch(
            r"([3-5]\d\d)(?:\s*-\s*([3-5]\d\d))?", re.sub(r"(\d)xx", r"\g<1>00-\g<1>99", part)
        )
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError("expected status codes from 300 to 599, such as `403, 429, 500-599`")
        codes.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(codes)


def _codes(value: Any) -> str:
    text = ", ".join(map(str, listed(value)))
    parse_codes(text)
    return text


Codes = Annotated[str, BeforeValidator(_codes, json_schema_input_type=str | int | list[str | int])]
