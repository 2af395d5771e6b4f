"""A flow: the one description of a job, behind the file, the flags, the keywords and the forms."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from rowcall.flow.base import Model, listed
from rowcall.flow.connection import Connection
from rowcall.flow.steps import Step
from rowcall.flow.tables import Output, Source


class Dates(Model):
    """Windows that cover a range with no gap or overlap. Each gives the columns `start` and `end`."""

    start: str | None = None
    """The first day or instant: a date, `today`, `yesterday` or an offset such as `-7d`."""
    end: str | None = None
    """The last day or instant, included. Default: today."""
    step: str | None = None
    """The length of a window, such as `6h`, `1d`, `1w`, `1mo` or `1y`. Default: one window."""


class ColumnOf(Source):
    """The distinct values of one column of a table."""

    column: str | None = None
    """Default: the column that has the value table's name, or else the only one."""


def _values_kind(value: Any) -> str:
    return "<list>" if isinstance(value, list | tuple) else "<table>"


Values = Annotated[
    Annotated[list[Any], Tag("<list>")] | Annotated[ColumnOf, Tag("<table>")], Discriminator(_values_kind)
]


class Generated(Model):
    """A row for every combination of values and date windows."""

    values: dict[str, Values] = {}
    """For each column, a list of values, or a table that holds them."""
    dates: Dates | None = None
    """Date windows: `{start, end, step}`."""


def _input_kind(value: Any) -> str:
    generated = isinstance(value, Generated) or (
        isinstance(value, dict) and value.keys() & {"values", "dates"}
    )
    return "<generated>" if generated else "<table>"


Input = Annotated[
    Annotated[Source, Tag("<table>")] | Annotated[Generated, Tag("<generated>")], Discriminator(_input_kind)
]


class Shared(Model):
    """What flows refer to by name. The per-user `connections.yaml` has these keys too."""

    version: Literal[1] = 1
    """The version of the file format."""
    connections: dict[str, Connection] = {}
    """APIs and object stores, by name."""
    inputs: dict[str, Source] = {}
    """Sources that `input` can name."""
    outputs: dict[str, Output] = {}
    """Targets that `output` can name."""


class Flow(Shared):
    params: dict[str, Any] = {}
    """Values for `${param:NAME}`, which `--param` replaces. One with no value must be given."""
    input: Input | None = None
    """The table to start from. With none, or with generated rows, the first call is an import."""
    steps: Annotated[list[Step], BeforeValidator(listed)] = Field(min_length=1)
    """Calls, `where` and `select`, in order."""
    output: Annotated[list[Output], BeforeValidator(listed)] = []
    """Where the rows go. Default: standard output."""

    def step_names(self) -> list[str]:
        return [step.name or f"step{number}" for number, step in enumerate(self.steps, 1)]

    @model_validator(mode="before")
    @classmethod
    def _without_empty_sections(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: each for key, each in value.items() if each is not None or key not in cls.model_fields
            }
        return value

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = ["input", *self.step_names()]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(
                    f"two steps are called `{name}`" if name != "input" else "no step can be called `input`"
                )
        return self
