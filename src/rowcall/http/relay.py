"""A thread that goes on with work that needs no interpreter, while its caller goes back to Python."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread

Job = Callable[[], object]


class Relay:
    """An executor would do, but its futures cost 4% of a run against a quick API."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Job, Job] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name="rowcall-relay", daemon=True)
        self._working = False

    def run(self, first: Job, then: Job) -> None:
        """Do both after all earlier jobs, and return once `first` is done.

        The thread holds the interpreter until `then` lets go of it, so `then` starts without delay.
        An exception from `then` is raised by the next `run` or `wait`.
        """
        if not self._thread.ident:
            self._thread.start()
        self._working = True
        self._jobs.put((first, then))
        if error := self._outcomes.get():
            raise error

    def wait(self) -> None:
        """Until the thread has nothing to do."""
        if self._working:
            self.run(_nothing, _nothing)
            self._working = False

    def close(self) -> None:
        self._jobs.put(None)
        if self._thread.ident:
            self._thread.join()

    def _serve(self) -> None:
        error = None
        for first, then in iter(self._jobs.get, None):
            error = error or _attempt(first)
            self._outcomes.put(error)
            error = None if error else _attempt(then)


def _attempt(job: Job) -> BaseException | None:
    try:
        job()
    except BaseException as error:
        return error
    return None


def _nothing() -> None:
    pass
