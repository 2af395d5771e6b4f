"""Many rows a call. Each row still has a key and an answer of its own, so resume, dedupe and cache work by row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rowcall.engine.caller import Answer, Caller, Read, derived
from rowcall.engine.context import Context
from rowcall.engine.journal import ANSWERED, FAILED, UNKNOWN
from rowcall.engine.report import StepReport
from rowcall.engine.stage import Offer
from rowcall.engine.verdict import Failed
from rowcall.errors import Refused, RowError, SettingError
from rowcall.flow.reading import Reading
from rowcall.flow.steps import Call
from rowcall.http.loop import PAUSE, Task
from rowcall.reply.message import Reply
from rowcall.reply.queries import MISSING, compile_path
from rowcall.reply.reader import Reader
from rowcall.request.builder import Builder
from rowcall.request.message import Request
from rowcall.request.placeholders import Row, Scope, Several
from rowcall.values.json import dumps, text

_OF_A_ROW = ("columns", "layout")
_ABOUT_THE_BODY = re.compile(rb"^(content-[\w-]+|etag|last-modified):.*\n", re.IGNORECASE | re.MULTILINE)


def split_reading(step: Call) -> tuple[Reading, Reading]:
    """How to read a batch's reply, and how to read one row's share of its records."""
    for name, column in (step.columns or {}).items():
        if column.query[0] in ("xpath", "css"):
            raise SettingError("with `batch`, a column is a path into the record", "columns", name)
    whole = {name: getattr(step, name) for name in Reading.model_fields if name not in _OF_A_ROW}
    share: dict[str, Any] = {name: getattr(step, name) for name in _OF_A_ROW}
    return Reading.model_construct(**whole), Reading.model_construct(format="json", **share)


@dataclass(slots=True)
class _Member:
    row: Row
    key: bytes
    task: Task
    outcome: Reply | Failed | None = None


class Batcher:
    """Stands in for a caller's `ask`."""

    def __init__(
        self,
        context: Context,
        report: StepReport,
        step: Call,
        scope: Scope,
        builder: Builder,
        caller: Caller,
        readers: tuple[Reader, Reader],
    ) -> None:
        assert step.batch
        self._context = context
        self._report = report
        self._step = step
        self._size = step.batch.size
        self._builder = builder
        self._caller = caller
        self._whole, self._share = readers
        match = step.batch.match or {}
        self._cells = [scope.cell(name) for name in match]
        try:
            self._fields = list(map(compile_path, match.values()))
        except SettingError as error:
            raise SettingError(str(error), "batch", "match") from None
        # What a read row's share holds depends on these.
        self._label = b"" if step.writes else repr((step.rows, match)).encode()
        self._rows: dict[bytes, Row] = {}
        self._members: list[_Member] = []
        self._under_way = 0
        self._ended = False
        caller.ask = self._ask

    def single(self, row: Row) -> tuple[Request, bytes]:
        """The request for a batch of this row alone, and the row's key."""
        request = self.build([row])
        return request, derived(
            self._caller.key(request), self._label + dumps([cell(row) for cell in self._cells])
        )

    async def work(self, row: Row, offer: Offer | None) -> Answer:
        request, key = self.single(row)
        self._rows[key] = row
        try:
            return await self._caller.answer(request, key, self._share.read)
        finally:
            self._rows.pop(key, None)

    def build(self, rows: list[Row]) -> Request:
        return self._builder.build([Several(column) for column in zip(*rows, strict=True)])

    async def _ask(self, request: Request, keys: Sequence[bytes], read: Read) -> Answer:
        loop = self._context.session.loop
        self._members.append(member := _Member(self._rows[keys[0]], keys[0], loop.current))
        if len(self._members) >= self._size or self._ended:
            self._flush()
        await PAUSE
        self._under_way -= 1
        if not isinstance(member.outcome, Reply):
            assert member.outcome
            raise Failed(str(member.outcome), member.outcome.status, member.outcome.fate)
        return await self._caller.accept(request, member.key, member.outcome, read)

    def stalled(self, ended: bool) -> None:
        """A batch that is not full goes only if nothing else can bring the rows that would fill it."""
        self._ended = ended
        if ended or not self._under_way:
            self._flush()

    def _flush(self) -> None:
        members, self._members = self._members, []
        if members:
            self._under_way += len(members)
            self._context.session.loop.start(self._send(members))

    async def _send(self, members: list[_Member]) -> None:
        outcomes: list[Reply | Failed]
        sent = False
        try:
            request = self.build([member.row for member in members])
            sent = True
            keys = [member.key for member in members]
            reply, page = await self._caller.attempt(request, keys, self._whole.read, store=False)
            outcomes = [*self._shares(members, reply, list(self._whole.every_record(page)))]
        except RowError as error:
            failure = error if isinstance(error, Failed) else Failed(str(error), None, FAILED)
            if len(members) > 1 and (not sent or self._may_be_one_row(failure)):
                for half in (members[: len(members) // 2], members[len(members) // 2 :]):
                    self._context.session.loop.start(self._send(half))
                return
            if failure.fate == ANSWERED:
                applied = self._step.writes and not isinstance(failure.__cause__, Refused)
                failure = Failed(str(failure), failure.status, UNKNOWN if applied else FAILED)
            outcomes = [failure] * len(members)
        for member, outcome in zip(members, outcomes, strict=True):
            member.outcome = outcome
            self._context.session.loop.ready.append(member.task)

    def _may_be_one_row(self, failure: Failed) -> bool:
        if self._step.writes:
            return False
        return isinstance(failure.__cause__, Refused) or (
            failure.fate == FAILED and (failure.status or 0) <= 500
        )

    def _shares(self, members: list[_Member], reply: Reply, records: list[Any]) -> list[Reply]:
        groups: list[list[Any]]
        if self._fields:
            by_key: dict[tuple[str, ...], list[Any]] = {}
            for record in records:
                values = [find(record) for find in self._fields]
                by_key.setdefault(tuple("" if each is MISSING else text(each) for each in values), []).append(
                    record
                )
            keys = [tuple(text(cell(member.row)) for cell in self._cells) for member in members]
            groups = [by_key.get(key, []) for key in keys]
            for stray in by_key.keys() - set(keys):
                if not any(stray) and len(by_key) == 1:
                    raise Failed("no record has the field that `batch.match` names", reply.status, ANSWERED)
                self._context.report.note(
                    f"{self._report.name}: some records matched no row of their batch, and are not in the table. "
                    "Check `batch.match`",
                    warn=True,
                )
        elif len(records) == len(members):
            groups = [[] if record is None else [record] for record in records]
        elif self._step.writes and len(records) <= 1:
            groups = [records] * len(members)  # one receipt for the whole batch
        elif not records:
            groups = [[]] * len(members)
        else:
            raise Failed(
                f"{len(records)} records came for {len(members)} rows, so they cannot be matched by position. "
                "Set `batch.match`",
                reply.status,
                ANSWERED,
            )
        head = _ABOUT_THE_BODY.sub(b"", reply.head)
        return [Reply(reply.status, head, dumps(group), reply.url) for group in groups]
