"""A few trial calls that find a step's records, its fields and its way of paging."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import polars as pl

from rowcall.engine.caller import Answer
from rowcall.engine.calls import CallStep
from rowcall.engine.driver import drive
from rowcall.engine.options import Options
from rowcall.engine.paging.signals import Signals, cursor_names, read_signals
from rowcall.engine.run import open_run
from rowcall.engine.verdict import Failed
from rowcall.errors import RowError, RunStopped, UsageError
from rowcall.flow.load import Job
from rowcall.flow.reading import Reading
from rowcall.flow.steps import Call
from rowcall.flow.yaml import dump
from rowcall.reply.reader import Reader
from rowcall.request import urls
from rowcall.request.address import NoCall
from rowcall.request.builder import with_value
from rowcall.request.message import Request
from rowcall.values.columns import Schema
from rowcall.values.json import dumps, text
from rowcall.values.keys import INSIDE

SAMPLE_ROWS = 5
_PAGE_NAMES = ("page", "page_number", "pageNumber", "_page", "page[number]")
_OFFSET_NAMES = ("offset", "skip", "start", "startAt", "$skip")
_AFTER_NAMES = ("starting_after", "after", "since_id")
_TYPES = {
    pl.String: "text",
    pl.Int64: "integer",
    pl.Float64: "number",
    pl.Boolean: "boolean",
    pl.List: "list",
}


def type_name(dtype: pl.DataType) -> str:
    return _TYPES.get(type(dtype), str(dtype.base_type()).lower())


@dataclass
class Field:
    name: str
    path: str
    type: str
    example: str


@dataclass
class Detected:
    step: str
    rows: str | None = None
    paginate: dict[str, Any] | None = None
    fields: list[Field] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    calls: int = 0

    def text(self) -> str:
        """The keys for the step, as they go into a flow file."""
        keys = {"rows": self.rows, "paginate": self.paginate}
        lines = [f"# {note}" for note in self.notes]
        lines += (
            dump({key: value for key, value in keys.items() if value}).splitlines()
            if any(keys.values())
            else []
        )
        entries = [
            dump([each.name if each.name == each.path else {each.name: each.path}]).strip()
            for each in self.fields
        ]
        width = min(40, max(map(len, entries), default=0))
        lines += ["columns:"] if entries else []
        for entry, each in zip(entries, self.fields, strict=True):
            lines.append(
                f"  {entry:<{width}}  # {each.type}" + (f", such as {each.example}" if each.example else "")
            )
        return "\n".join(lines) + "\n"


def detect(job: Job, options: Options, step: str | None = None) -> Detected:
    """For the named step, or else the last call. The steps before it run on a few rows, as in a preview."""
    names = job.flow.step_names()
    calls = [name for name, each in zip(names, job.flow.steps, strict=True) if isinstance(each, Call)]
    name = step or next(reversed(calls), "")
    if name not in calls:
        raise UsageError(f"there is no call step `{name}`; the calls are: {', '.join(calls) or 'none'}")
    with open_run(job, replace(options, sample=SAMPLE_ROWS, until=name)) as run:
        run.begin()
        detective = _Detective(run.plan.calls[name])
        run.plan.replace_task(name, detective.run)
        drive(run.context, run.plan.run())
        found = detective.found
        found.calls = run.report.calls
        for each in found.fields:
            each.example = run.context.secrets.mask(each.example)
    return found


class _Detective:
    def __init__(self, call: CallStep) -> None:
        self._call = call
        self.found = Detected(call.report.name)
        step, context = call.step, call.context
        kept = {key: getattr(step, key) for key in Reading.model_fields if key not in ("columns", "save_to")}
        expand = context.session.constants.expand
        self._reader = Reader(
            Reading.model_construct(**kept), shelf=context.shelf, find_records=True, expand=expand
        )
        self._schema = Schema()
        self._frames: list[pl.DataFrame] = []

    async def run(self) -> None:
        call, answers, failure = self._call, [], None
        await call.stage.wait_for_columns()
        async for *_, rows in call.stage.spans():
            for row in islice(rows, SAMPLE_ROWS):
                try:
                    request = call.builder.build(row)
                    answers.append((request, await self._ask(request)))
                except (RowError, NoCall) as error:
                    failure = failure or str(error)
            break
        if not answers:
            raise RunStopped(f"{call.report.name}: no trial call succeeded. {failure or 'There are no rows'}")
        self.found.rows = (self._reader.rows_path or "").removeprefix("$.") or None
        request, answer = max(answers, key=lambda each: each[1][1].received)
        if call.step.writes:
            self.found.notes.append("paging was not tried, as each trial would be a write")
        elif answer[1].received:
            await self._find_paging(request, answer)
        self._list_fields()

    async def _ask(self, request: Request, *, keep: bool = True) -> Answer:
        caller = self._call.caller
        reply, page = await caller.answer(request, caller.key(request), self._reader.read)
        if keep:
            for frame in [*(block.load() for block in page.blocks[:1]), self._reader.frame(page.records)]:
                self._schema.add(frame)
                self._frames.append(frame)
        return reply, page

    async def _trial(self, request: Request, name: str, value: Any) -> list[bytes] | None:
        """The records that come with this parameter, or None if the server refuses it."""
        try:
            _, page = await self._ask(with_value(request, self._place(request), name, value))
        except Failed:
            return None
        return list(map(dumps, self._reader.sample(page)))

    def _place(self, request: Request) -> str:
        return "query" if request.body is None else "body"

    async def _find_paging(self, request: Request, answer: Answer) -> None:
        reply, page = answer
        signals = read_signals(reply, page.document if self._reader.rows_path else None)
        samples = self._reader.sample(page)
        found: dict[str, Any] | None
        if signals.link:
            found = {"type": "link"} | ({} if signals.link[0] == "header:Link" else {"path": signals.link[0]})
            try:
                await self._ask(self._call.builder.follow(request, urls.resolve(reply.url, signals.link[1])))
            except RowError as error:
                self.found.notes.append(
                    f"the next link failed: {self._call.context.secrets.mask(str(error))}"
                )
        else:
            listed = self._reader.rows_path or isinstance(page.document, list)
            whole = (signals.more and not signals.more[1]) or (
                signals.total and signals.total[1] <= page.received
            )
            found = await self._by_trial(request, signals, samples) if listed and not whole else None
            if found and self._place(request) == "body":
                found["in"] = "body"
        if not found:
            offer = signals.offer(page.received)
            self.found.notes.append(
                f"{offer}, but no usual parameter gave another page" if offer else "there is one page"
            )
            return
        if (
            signals.more
            and signals.more[1]
            and "last" not in signals.more[0].lower()
            and "done" not in signals.more[0]
        ):
            found["more"] = signals.more[0]
        if signals.total and signals.total[1] > page.received:
            found["total"] = signals.total[0]
        elif signals.pages and found["type"] == "page":
            found["total_pages"] = signals.pages[0]
        self.found.paginate = found

    async def _by_trial(
        self, request: Request, signals: Signals, samples: list[Any]
    ) -> dict[str, Any] | None:
        first = list(map(dumps, samples))

        async def turns(name: str, value: Any) -> bool:
            records = await self._trial(request, name, value)
            return bool(records) and not set(first).intersection(records or ())

        if signals.cursor and not (isinstance(signals.cursor[1], int) and signals.cursor[1] == 2):
            where, _, header = signals.cursor[0].partition("header:")
            for name in cursor_names(signals.cursor[0]):
                if await turns(name, signals.cursor[1]):
                    return {"type": "cursor", "param": name} | (
                        {"header": header} if header else {"path": where}
                    )
        given = [name for name, _ in urls.query_pairs(request.url)]
        for name in sorted(
            [*_PAGE_NAMES, *_OFFSET_NAMES],
            key=lambda name: (name not in given, name not in ("page", "offset")),
        ):
            if name in _OFFSET_NAMES:
                if await turns(name, len(first)):
                    return {"type": "offset", "param": name}
            elif await self._trial(request, name, 2) not in (None, first):
                if await turns(name, 1):
                    return {"type": "page", "param": name, "start": 0}
                return {"type": "page", "param": name}
        if isinstance(samples[-1], dict) and (last := samples[-1].get("id")) is not None:
            for name in _AFTER_NAMES:
                if await turns(name, last):
                    return {
                        "type": "cursor",
                        "param": name,
                        "path": f"{self._reader.rows_path or '$'}[-1].id",
                    }
        return None

    def _list_fields(self) -> None:
        if not self._schema.keys:
            return
        table = pl.concat(map(self._schema.settle, self._frames))
        names = self._schema.names()
        for series in table:
            parts = series.name.split(INSIDE)
            plain = all(part.isidentifier() for part in parts)
            path = ".".join(parts) if plain else "$" + "".join(f"[{dumps(part).decode()}]" for part in parts)
            values = series.drop_nulls()
            kind = type_name(series.dtype) if len(values) else "always null"
            example = dumps(values.head(1).to_list()[0]).decode() if len(values) else ""
            shown = text(example if len(example) <= 60 else example[:57] + "...")
            self.found.fields.append(
                Field(
                    names[series.name],
                    path if series.name.isprintable() or len(parts) > 1 else "$",
                    kind,
                    shown,
                )
            )
