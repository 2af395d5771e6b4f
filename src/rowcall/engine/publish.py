"""A run's outputs. All are written out of sight first, and then made to appear."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import polars as pl

from rowcall.engine.context import Context
from rowcall.engine.places import Places
from rowcall.engine.plan import Plan, check_names
from rowcall.engine.report import OutputReport
from rowcall.errors import RowcallError, SettingError
from rowcall.flow.load import suggestion
from rowcall.flow.model import Generated
from rowcall.flow.tables import Output
from rowcall.tables import sql
from rowcall.tables.dataset import FolderTarget
from rowcall.tables.outputs import Staged, Target, in_working_folder, open_target
from rowcall.tables.table import Table
from rowcall.tables.union import stacked


@dataclass(frozen=True)
class _Destination:
    at: int
    spec: Output
    step: str
    target: Target


class Publisher:
    """Finds out at once whether the outputs can be written."""

    def __init__(self, context: Context, places: Places, plan: Plan) -> None:
        self._context = context
        self._plan = plan
        self._origin = context.job.origin
        self._destinations: list[_Destination] = []
        for at, written in enumerate(context.job.flow.output):
            with self._origin.at("output", at):
                self._destinations.append(self._open(at, places.located(written)))

    def _open(self, at: int, spec: Output) -> _Destination:
        plan = self._plan
        step = spec.from_ or list(plan.feeds)[-1]
        if step not in plan.feeds:
            raise SettingError(f"there is no step `{step}`{suggestion(step, list(plan.feeds))}", "from")
        if spec.where:
            sql.check_condition(spec.where)
        if spec.mode is None and spec.path not in (None, "-"):
            spec = spec.model_copy(update=self._incremental_mode(step))
        if spec.mode == "append" and self._context.options.retry_failed and self._context.meta.finished:
            raise SettingError(
                "--retry-failed would append the other rows a second time. Use `mode: merge`", "mode"
            )
        steps = [plan.calls[name].step for name in plan.lineage(step) if name in plan.calls]
        if spec.mode == "append" and any(
            each.incremental and (each.max_pages or each.max_rows) for each in steps
        ):
            raise SettingError(
                "under `max_rows` or `max_pages` the bound of `incremental` cannot move, so each run would append "
                "the same rows. Use `mode: merge`"
            )
        resuming = spec.mode is None and spec.database and self._context.meta.publishing
        target = open_target(
            spec.model_copy(update={"mode": "replace"}) if resuming else spec, self._context.job.folder
        )
        if any(target.identity == other.target.identity for other in self._destinations):
            raise SettingError(f"two outputs write to {target.name}")
        return _Destination(at, spec, step, target)

    def _incremental_mode(self, step: str) -> dict[str, object]:
        """Replacing the file with only what is new would lose all the rest."""
        source = self._context.job.flow.input
        for name in self._plan.lineage(step):
            if (call := self._plan.calls.get(name)) and (spec := call.step.incremental):
                if not spec.key or name != step:
                    return {"mode": "append"}
                # Two accounts may each have an order 1.
                owners = [use.name for use in call.scope.columns if not use.first]
                if isinstance(source, Generated) or source is None:
                    owners = [each for each in owners if each not in ("start", "end")]
                return {"mode": "merge", "key": [*owners, *(key.removeprefix("$.") for key in spec.key)]}
        return {}

    def check_columns(self) -> None:
        for each in self._destinations:
            feed, spec = self._plan.feeds[each.step], each.spec
            if feed.all_named():
                chosen = list(spec.columns.values() if isinstance(spec.columns, dict) else spec.columns or ())
                with self._origin.at("output", each.at):
                    check_names(
                        [*(sql.columns_used(spec.where) if spec.where else ()), *chosen], feed.names()
                    )
                    if "*" not in chosen:
                        check_names(spec.key or [], list(spec.columns or feed.names()))

    def _stage(self, target: Target, destination: _Destination) -> Staged:
        spread, spec, feed = self._plan.spread, destination.spec, self._plan.feeds[destination.step]
        if spread and isinstance(target, FolderTarget) and not (spec.where or spec.columns):
            return target.stage_with(lambda folder: spread.write(feed, folder))
        return target.stage(taken_by(spec, feed.table()))

    def publish(self, *, partial: bool, rejects: bool) -> None:
        """With `partial`, the rows go beside the outputs, which stay as they are."""
        context, report, meta = self._context, self._context.report, self._context.meta
        actions: list[Callable[[], None]] = []
        before = dict(meta.publishing)
        with ExitStack() as drafts:

            def held(target: Target, staged: Staged) -> tuple[Staged, OutputReport]:
                drafts.callback(staged.discard)
                return staged, OutputReport(target.name, staged.rows, staged.formulas)

            for each in self._destinations:
                target = each.target.beside("partial") if partial else each.target
                appends = each.spec.mode == "append" and not partial
                now = target.fingerprint() if appends or each.spec.database else ""
                if before.setdefault(str(each.at), now) != now and appends:
                    report.note(f"{target.name} got its rows just before the earlier run stopped")
                    continue
                with self._origin.at("output", each.at):
                    staged, outcome = held(target, self._stage(target, each))
                report.outputs.append(outcome)
                # An upload is the likeliest to fail, so it goes while all other outputs are untouched.
                actions.insert(0 if "://" in (each.spec.path or "") else len(actions), staged.publish)
                if not partial and each.spec.path not in (None, "-"):
                    actions.append(each.target.beside("partial").remove)
            if rejects and (rejected := self.rejected()):
                target = self._rejects_target()
                staged, report.rejected = held(target, target.stage(rejected))
                actions.append(staged.publish)
            elif rejects and self._replaces_rejects():
                actions.append(self._rejects_target().remove)
            report.unwritten = self._unwritten()
            # If the process dies from here on, these tell the next run which outputs have their rows.
            meta.publishing = {} if partial else before
            context.save()
            try:
                for action in actions:
                    action()
            except RowcallError:
                drafts.close()
                self._forget_unpublished()
                raise

    def _forget_unpublished(self) -> None:
        """So that a change by another program is not taken for this run's rows."""
        publishing = self._context.meta.publishing
        for each in self._destinations:
            if each.spec.mode == "append" and publishing.get(str(each.at)) == each.target.fingerprint():
                del publishing[str(each.at)]
        self._context.save()

    def rejected(self) -> Table | None:
        found = {
            name: call.stage.rejected
            for name, call in self._plan.calls.items()
            if call.stage.rejected.heights
        }
        tables = [feed.table() for feed in found.values()]
        if len(self._plan.calls) > 1:
            tables = [_labelled(table, name) for table, name in zip(tables, found, strict=True)]
        if len(tables) < 2:
            return next(iter(tables), None)
        whole = stacked(tables)
        return Table(whole.schema, whole.frames, frozenset().union(*(table.from_reply for table in tables)))

    def _replaces_rejects(self) -> bool:
        skips = any(call.step.on_error == "skip" for call in self._plan.calls.values())
        return skips and any(
            each.spec.mode in (None, "replace") and each.spec.path != "-" for each in self._destinations
        )

    def _rejects_target(self) -> Target:
        targets = sorted(self._destinations, key=lambda each: each.spec.path in (None, "-"))
        if targets:
            return targets[0].target.beside("rejected", "csv")
        stem = self._context.job.path.stem if self._context.job.path else "rowcall"
        return in_working_folder(stem, "rejected", "csv", Output.model_construct())

    def _unwritten(self) -> int:
        """The rows of steps that nothing else works on, less those that some output takes."""
        count = 0
        for step in self._plan.feeds.keys() - self._plan.parents.values() if self._destinations else ():
            conditions = [each.spec.where for each in self._destinations if each.step == step]
            if all(conditions):
                table = self._plan.feeds[step].table()
                taken = (
                    sql.filtered(table, " OR ".join(f"({each}\n)" for each in conditions))
                    if conditions
                    else None
                )
                count += sum(self._plan.feeds[step].heights)
                count -= sum(frame.height for frame in taken.frames()) if taken else 0
        return count


def taken_by(spec: Output, table: Table) -> Table:
    """The rows and columns that an output takes."""
    if spec.where:
        table = sql.filtered(table, spec.where)
    return sql.picked(table, spec.columns) if spec.columns else table


def _labelled(table: Table, step: str) -> Table:
    if "failed_step" in table.schema:
        return table
    return table.map(lambda frame: frame.with_columns(failed_step=pl.lit(step)))
