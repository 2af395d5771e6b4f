"""The simulated servers, behind a real socket."""

import threading
import time

from tests.pace.simulation import EPOCH
from tests.servers.api import Answer


def handler(server, rng):
    lock = threading.Lock()

    def answer(seen):
        with lock:
            seconds, reply = server.answer(time.time() - EPOCH, rng)
        time.sleep(seconds)
        return Answer({"word": seen.last}, reply.status, reply.headers())

    return answer
