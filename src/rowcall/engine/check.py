"""How many calls a flow would make, worked out without making one."""

import math
from dataclasses import dataclass

from rowcall.engine.calls import CallStep
from rowcall.engine.index import Index
from rowcall.engine.options import Options
from rowcall.engine.run import open_run
from rowcall.engine.source import NotRead
from rowcall.errors import RowError
from rowcall.flow.load import Job
from rowcall.http.gate import least_time
from rowcall.request.address import NoCall
from rowcall.request.placeholders import Row


@dataclass
class Estimate:
    step: str
    rows: int | None = None
    """None where they come from an earlier call."""
    calls: int | None = None
    at_least: bool = False
    """Pages or polls may add to the calls."""
    seconds: float = 0
    """What the stated rate makes these calls take."""
    no_call: int = 0
    invalid: int = 0
    first_invalid: str | None = None


@dataclass
class Check:
    steps: list[Estimate]
    notes: list[str]

    @property
    def calls(self) -> int:
        return sum(step.calls or 0 for step in self.steps)


def check(job: Job, options: Options) -> Check:
    with open_run(job, options, dry=True) as run:
        try:
            run.prepare()
        except NotRead:
            run.report.note("the input is a download, so its rows were not counted")
        estimates = []
        for name, call in run.plan.calls.items():
            estimates.append(estimate := Estimate(name))
            if run.plan.feeds[run.plan.parents[name]].done:
                run.context.session.complete(_count(call, estimate))
    return Check(estimates, run.report.notes)


async def _count(call: CallStep, estimate: Estimate) -> None:
    distinct, number = Index(), 0

    def see(row: Row) -> None:
        try:
            if call.stage.is_blank(row):
                raise NoCall
            distinct.set(call.key_of(row), 1)
        except NoCall:
            estimate.no_call += 1
        except RowError as error:
            estimate.invalid += 1
            message = call.context.secrets.mask(str(error))
            estimate.first_invalid = estimate.first_invalid or f"input row {number}: {message}"

    async for span in call.stage.spans():
        for row in span.rows:
            number += 1
            see(row)
    step = call.step
    estimate.rows = number
    estimate.calls = math.ceil(len(distinct) / (step.batch.size if step.batch else 1))
    estimate.at_least = bool(step.poll or (call.paginate.type != "none" and not step.batch))
    estimate.seconds = least_time(call.connection, estimate.calls)
