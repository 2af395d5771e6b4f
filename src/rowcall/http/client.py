"""One attempt at a call: through the connection's gate, and along its redirects."""

from collections.abc import Awaitable, Callable

from rowcall.errors import RowError
from rowcall.flow.connection import Connection
from rowcall.http import redirects
from rowcall.http.faults import Unanswered
from rowcall.http.loop import park
from rowcall.http.options import curl_options
from rowcall.http.session import Observer, Session, Traffic
from rowcall.http.transport import Pool
from rowcall.reply.message import Reply
from rowcall.request.message import Request


class Client:
    """The calls of one step. Clients with the same `name` talk to the same API.

    `home` is a URL of the origin that the credentials belong to. With `once`, a request is never sent twice.
    """

    def __init__(
        self, session: Session, name: str, spec: Connection, home: str | None, *, once: bool = False
    ) -> None:
        self.gate = session.gates.get(name, spec)
        self.traffic = Traffic()
        self.observe: Observer | None = None
        self.account = repr((spec.tls.cert, spec.tls.key)).encode()
        """What says who is calling, apart from the flow's secrets. Answers are not shared between accounts."""
        self._session = session
        self._spec = spec
        options = curl_options(spec, home, session.folder, session.constants.expand)
        self._pool = Pool(
            session.transport, options, timeout=spec.time_limit(), max_response=spec.max_response, once=once
        )

    async def send(self, request: Request, before: Callable[[], Awaitable[None]] | None = None) -> Reply:
        """Raises Unanswered, or RowError for a redirect that is not followed.

        `before` is awaited once the call has its turn, just before it first goes out.
        """
        session, gate, traffic, hops = self._session, self.gate, self.traffic, 0
        loop = session.loop
        while True:
            if not gate.enter():
                await gate.wait()
            # The call that a redirect belongs to has begun, and for a write its result must be known.
            if session.allowance <= 0 and not (hops and before):
                session.denied = True
                gate.cancel()
                await park()
            session.allowance -= 1
            traffic.calls += 1
            if before and not hops:
                await before()
            started = loop.now
            handle = self._pool.start(request)
            await park()
            outcome: Reply | Unanswered
            try:
                reply = handle.finish()
                if hops:
                    reply = redirects.Redirected(reply.status, reply.head, reply.body, reply.url)
                outcome, status = reply, reply.status
            except Unanswered as fault:
                outcome, status = fault, 0
                fault.sent |= bool(hops)
            gate.leave(started, outcome)
            traffic.statuses[status] += 1
            traffic.milliseconds[int((loop.now - started) * 1000)] += 1
            if self.observe:
                self.observe(request, outcome, loop.now - started)
            if isinstance(outcome, Unanswered):
                raise outcome
            if status not in redirects.STATUSES or not self._spec.redirects:
                return reply
            following = redirects.redirected(request, reply, keep_headers=self._spec.keep_sensitive_headers)
            if not following:
                return reply
            request, hops = following, hops + 1
            if hops > self._spec.redirects:
                raise RowError(f"more than {self._spec.redirects} redirects, the limit that `redirects` sets")
