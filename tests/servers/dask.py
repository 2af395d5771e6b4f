"""A real Dask scheduler and workers, for a network namespace that has only loopback."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, SchedulerPlugin

from tests.support import free_port, listening, missing_server, wait_until

_NEW_NETWORK = 0x40000000


@contextmanager
def only_loopback():
    """Holds for this thread, and for the threads and processes that it starts."""
    if sys.platform != "linux":
        missing_server("Linux, with its network namespaces,")
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as outside:
        if libc.unshare(_NEW_NETWORK):
            missing_server("A network namespace needs root, so a place for Dask")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), _NEW_NETWORK) == 0


class Cluster:
    """Its processes have a working folder and a per-user folder of their own, as on other machines."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.log = Path(self._folder.name) / "log"
        port, self.dashboard = free_port(), free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self._scheduler = self._start("scheduler", self.dashboard, "--port", str(port))
        self.workers = []
        wait_until(lambda: listening(port))

    def _start(self, role, dashboard, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", "127.0.0.1", *arguments]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ROWCALL")}
        with self.log.open("a") as log:
            return subprocess.Popen(
                [*command, "--dashboard-address", f"127.0.0.1:{dashboard}"],
                cwd=self._folder.name,
                env=environment | {"ROWCALL_HOME": self._folder.name},
                stdout=log,
                stderr=log,
            )

    def staff(self, count):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        wanted = self.log.read_text().count("Registered to") + count - len(self.workers)
        while len(self.workers) < count:
            self.workers.append(self._start("worker", 0, self.address, "--nthreads", "1", "--no-nanny"))
        wait_until(lambda: self.log.read_text().count("Registered to") >= wanted)

    def kill_a_worker(self):
        self.workers[0].kill()
        self.workers.pop(0).wait()

    @contextmanager
    def killing_the_first_to_finish(self, prefix):
        """That worker dies when the scheduler has heard of its result, and before anyone has fetched it."""

        class Killer(SchedulerPlugin):  # A local class travels whole.
            def transition(self, key, start, finish, *_, worker=None, **__):
                if finish == "memory" and key.startswith(prefix) and pids:
                    os.kill(pids[worker], signal.SIGKILL)
                    pids.clear()

        with Client(self.address, set_as_default=False) as client:
            pids = client.run(os.getpid)
            client.register_plugin(Killer(), name="killer")
            try:
                yield
            finally:
                client.unregister_scheduler_plugin("killer")

    def close(self):
        for process in [*self.workers, self._scheduler]:
            process.kill()
            process.wait()
        self._folder.cleanup()
