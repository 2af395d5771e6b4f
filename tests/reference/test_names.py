"""Whatever docs/coming-from.md sets in code exists, with the values that it shows."""

import re

import pytest
from pydantic import ValidationError

from rowcall.flow.load import models_in
from rowcall.flow.model import Flow
from rowcall.flow.yaml import parse
from rowcall.request import placeholders
from rowcall.request.filters import compile_filter
from tests.auth.support import cli
from tests.support import ROOT

PAGE = (ROOT / "docs" / "coming-from.md").read_text(encoding="utf-8")
NAMED = sorted({code.replace("\\|", "|") for code in re.findall(r"`([^`]+)`", PAGE)})

MODELS = [Flow]
for each in MODELS:
    each.model_rebuild()
    MODELS += {inner for info in each.model_fields.values() for inner in models_in(info.annotation)} - {
        *MODELS
    }


def fits(model, key, value):
    """What the setting needs beside it may be left out."""
    if key not in {info.alias or name for name, info in model.model_fields.items()}:
        return False
    try:
        model.model_validate({key: value})
    except ValidationError as failure:
        return value is ... or all(
            error["type"] == "missing" or not error["loc"] for error in failure.errors()
        )
    return True


def exists(code):
    if code.startswith("rowcall "):
        return f"{code} [OPTIONS]".split(" ", 1)[1] in cli(*code.split()[1:], "--help").output
    if code.startswith("--"):
        return code in cli("run", "--help").output.split()
    if code.startswith("${"):
        (hole,) = placeholders.parse(code)
        return all(name == "first" or compile_filter(name) for name in hole.filters)
    if code.isupper():
        return any(
            code in (info.description or "") for model in MODELS for info in model.model_fields.values()
        )
    ((key, value),) = parse(code, "the page")[0].items() if ": " in code else [(code, ...)]
    return any(fits(model, key, value) for model in MODELS)


def test_each_key_flag_and_command_exists():
    assert len(NAMED) > 100
    assert [code for code in NAMED if not exists(code)] == []


@pytest.mark.parametrize(
    "code",
    ["colums", "--evry", "layout: thick", "retry: {tries: 1}", "auth: {type: basic, usr: a}", "ROWCALL_X"],
)
def test_a_wrong_one_would_be_noticed(code):
    assert not exists(code)
