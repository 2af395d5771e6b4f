"""One connection's standing with its API during a run: its token, and whether `navigate` has been done.

Whichever call finds that a login is due does it, and the others wait, so many refusals cause one renewal.
"""

import math
import time
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from rowcall.auth.grants import Grant, LoginCall, OAuthGrant, Send, refusal
from rowcall.auth.signers import Placed, Signer, signer_for
from rowcall.auth.tokens import Stored
from rowcall.auth.vault import Token
from rowcall.errors import RowError, SettingError
from rowcall.flow.auth import Login, OAuth2, Renewed
from rowcall.flow.codes import parse_codes
from rowcall.flow.sending import Sending
from rowcall.http.cookies import Cookies
from rowcall.http.errands import Errand
from rowcall.http.faults import LoginFailed
from rowcall.http.loop import PAUSE, Task
from rowcall.reply.message import Reply
from rowcall.reply.queries import compile_condition, parse_document
from rowcall.request.secrets import Secrets

if TYPE_CHECKING:
    from rowcall.http.client import Client


class Loan(NamedTuple):
    """What a worker needs to call as the client would."""

    generation: int
    seconds: float
    token: str | None
    cookies: Cookies
    secrets: Secrets


class Access:
    """`client` is the first of the steps that share it."""

    def __init__(self, client: "Client") -> None:
        session, auth = client.session, client.spec.auth
        self.signer: Signer = signer_for(auth, session.constants)
        self.renews = isinstance(auth, Renewed)
        self.expires = -math.inf if self.renews or client.spec.navigate else math.inf
        """By the loop's clock."""
        self.generation = 0
        """Counts the logins, so that a late refusal of an old token does not discard a new one."""
        self.grant: Grant | None = None
        self._loop = session.loop
        self._secrets = session.constants.secrets
        self._jar = client.jar
        self._waiting: list[Task] | None = None
        self._token: Token | None = None
        self.stored: Stored | None = None
        self._failure: Exception | None = None
        self._navigated = False
        self._navigation = [
            Errand(client, call, ("navigate", at), self.signer)
            for at, call in enumerate(client.spec.navigate)
        ]
        who = [auth and auth.model_dump(include={"username", "client_id", "scopes", "token_params", "realm"})]
        self._who = [session.constants.expand(each) for each in _texts(who)]
        self._who += [repr((errand.request.url, errand.body)) for errand in self._navigation]
        if isinstance(auth, Login | OAuth2):
            self._compile_login(client, auth)

    def _compile_login(self, client: "Client", auth: Login | OAuth2) -> None:
        self._codes = parse_codes(auth.renew_on) | {401}
        try:
            self._condition = compile_condition(auth.renew_if) if auth.renew_if else None
        except SettingError as error:
            raise SettingError(str(error), "auth", "renew_if") from None
        if isinstance(auth, Login):
            self._login = Errand(client, auth.request, ("auth", "request"), private=True)
            self.grant = LoginCall(auth, self._login.request)
            self._who.append(repr((self._login.request.url, self._login.body)))
        else:
            headers = {"Accept": "application/json"}
            call = Sending.model_construct(url=auth.token_url, form={}, headers=headers)
            self._login = Errand(client, call, ("auth", "token_url"), private=True)
            self.grant = OAuthGrant(auth, self._login.request, client.name, client.session.constants)
        if isinstance(self.signer, Placed) and not client.session.borrow:
            self.stored = Stored(self.grant.key, precious=self.grant.precious)
            client.session.on_close.append(self.stored.unlock)
            # Known from the start, a token can be restored in the stored replies that echo it.
            if token := self.stored.read():
                self._note(token)
                self._who.append(token.account if self.grant.precious else "")

    @property
    def account(self) -> str:
        return "\0".join(filter(None, self._who))

    def refuses(self, reply: Reply) -> bool:
        """The reply says that the token or session has run out."""
        if reply.status in self._codes:
            return True
        if not self._condition or (document := parse_document(reply)) is None:
            return False
        try:
            return self._condition(document)
        except RowError:  # A reply of another shape than the condition expects.
            return False

    def discard(self, generation: int) -> None:
        if generation == self.generation:
            self.expires = -math.inf

    async def prepare(self, client: "Client") -> bool:
        """Log in and navigate, at the cost of `client`. False if another call did it. Raises LoginFailed."""
        if self._waiting is not None:
            self._waiting.append(self._loop.current)
            await PAUSE
            leads = False
        elif leads := not self._failure:
            self._waiting = []
            try:
                await self._prepare(client)
            except Exception as error:
                self._failure = error  # More attempts with a wrong password could lock the account.
            waiting, self._waiting = self._waiting, None
            self._loop.ready.extend(waiting)
        if self._failure:
            raise self._failure
        return leads

    async def lend(self, client: "Client", stale: int) -> Loan:
        """For a worker that cannot go on with the generation `stale`. Raises LoginFailed."""
        self.discard(stale)
        if self.expires <= self._loop.now:
            await self.prepare(client)
        token = self._token.value if self._token else None
        seconds = self.expires - self._loop.now
        return Loan(self.generation, seconds, token, self._jar.origins, self._secrets)

    def _take(self, loan: Loan) -> None:
        self.generation, self.expires = loan.generation, self._loop.now + loan.seconds
        self._jar.adopt(loan.cookies)
        self._secrets.adopt(loan.secrets)
        if loan.token:
            self._use(Token(loan.token, time.time()))

    async def _prepare(self, client: "Client") -> None:
        if borrow := client.session.borrow:
            return self._take(await borrow(self.generation))
        own = await self._log_in(client) if self.grant else True
        refused = await self._navigate(client)
        if refused and not own and self.refuses(refused[1]):
            await self._log_in(client)
            refused = await self._navigate(client)
        if refused:
            raise refusal(*refused)
        self.generation += 1
        end = self._token and self._token.expires
        self.expires = self._loop.now + end - time.time() if end else math.inf
        return None

    async def _navigate(self, client: "Client") -> tuple[str, Reply] | None:
        for errand in () if self._navigated else self._navigation:
            what = f"the `navigate` call to {errand.request.url}"
            reply = await errand.sender(client, what)(errand.request)
            if reply.status >= 400 or (self.renews and self.refuses(reply)):
                return what, reply
        self._navigated = True
        return None

    def login_sender(self, client: "Client") -> Send:
        return self._login.sender(client, f"the login call to {self._login.request.url}")

    async def _log_in(self, client: "Client") -> bool:
        """False if the token is one that another run obtained."""
        assert self.grant
        stored, old, taken = self.stored, self._token, self._jar.taken
        try:
            if stored:
                await stored.lock(self._loop.sleep)
                if found := stored.read():
                    self._note(found)
                    if stored.usable(found) and (not old or found.obtained != old.obtained):
                        self._use(found)
                        return False
                    old = found
            self._jar.logging_in = True
            token = await self.grant.obtain(self.login_sender(client), old)
            self._note(token)
            # The token of a login that also set cookies is of no use to a run that lacks them.
            session = isinstance(self.grant, LoginCall) and self._jar.taken > taken
            if stored and not session:
                stored.write(token if self.grant.precious else msgspec.structs.replace(token, refresh=None))
        finally:
            self._jar.logging_in = False
            if stored:
                stored.unlock()
        if not stored and not any(self._jar.origins.values()):
            raise LoginFailed(
                "the login set no cookie. Check the credentials, or say with `token` where its reply holds one",
                "credentials",
            )
        self._navigated &= not session  # What `navigate` set up belonged to the session before.
        self._use(token)
        return True

    async def keep(self, token: Token) -> None:
        """Store the token of a login in a browser."""
        assert self.stored
        await self.stored.lock(self._loop.sleep)
        try:
            self.stored.write(token)
        finally:
            self.stored.unlock()

    def _note(self, token: Token) -> None:
        assert self.grant
        self._secrets.add_passing(f"token {self.grant.key}", token.value.rpartition(" ")[2])
        self._secrets.add_passing(f"refresh {self.grant.key}", token.refresh or "")

    def _use(self, token: Token) -> None:
        self._token = token
        if isinstance(self.signer, Placed):
            try:
                self.signer.set(token.value)
            except RowError as error:
                raise LoginFailed(f"the login's token cannot be sent: {error}", "endpoint") from None


def _texts(data: object) -> list[str]:
    if isinstance(data, dict | list):
        return [text for each in (data.values() if isinstance(data, dict) else data) for text in _texts(each)]
    return [data] if isinstance(data, str) else []
