"""Trying a connection: its test call, and the OAuth 2 login in a browser."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from nicegui import ui

from rowcall.engine.login import BrowserLogin, begin_login, log_out
from rowcall.engine.options import Exchange
from rowcall.engine.probe import test_connection
from rowcall.errors import RowcallError, UsageError
from rowcall.flow.load import Job, shared
from rowcall.flow.steps import Call
from rowcall.ui.draft import get, put, section
from rowcall.ui.shown import Traffic
from rowcall.ui.views.kit import ask, button, div, icon, labelled, message, notice, prose, say, tag, text_box
from rowcall.ui.views.session import Session
from rowcall.values.json import text


@dataclass
class _Outcome:
    kind: str
    text: str
    traffic: Traffic | None = None


class Checks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._outcomes: dict[str, _Outcome] = {}
        """By the connection's name and settings, so that none is shown for settings that have changed."""
        self._busy = False
        self._login: tuple[str, BrowserLogin] | None = None
        ui.context.client.on_delete(self._cancel)

    def _key(self, name: str) -> str:
        return repr((name, get(self._session.draft.data, ("connections", name))))

    def draw(self, name: str) -> None:
        session, keys = self._session, ("connections", name)
        own = name in section(session.draft.data, keys[:1])
        auth = None if own else shared().connections[name].auth
        grant = get(session.draft.data, (*keys, "auth", "grant")) or getattr(auth, "grant", None)
        if grant == "authorization_code":
            with div("card stack"):
                self._draw_login(name)
        with div("card stack"):
            tag("h2", "", "Try it")
            if own:
                with labelled("Test URL", "An address that only reads. Default: the base URL.", "test"):
                    text_box(
                        "Test URL",
                        text(get(session.draft.data, (*keys, "test", "url"))),
                        lambda new: session.edit(
                            lambda data: put(data, (*keys, "test", "url"), new.strip() or None)
                        ),
                        "code",
                        key=name,
                    )
            with div("line"):
                button("Test connection", partial(self._test, name), "primary", "network_check")
                if self._busy and not self._login:
                    div("spinner", role="status", aria_label="Testing")
        if outcome := self._outcomes.get(self._key(name)):
            with notice(outcome.kind, outcome.text):
                if outcome.kind == "good":
                    button("Back to the flow", partial(session.go, "build"), "small")
            for part in (outcome.traffic.request, outcome.traffic.reply) if outcome.traffic else ():
                with div("card"):
                    message(part)

    def _draw_login(self, name: str) -> None:
        tag("h2", "", "Log in")
        if not self._login or self._login[0] != name:
            prose(
                "Agree once on the provider's page. The tokens are stored encrypted, and renewed by themselves.",
                "help",
            )
            with div("line"):
                button("Log in", partial(self._attempt, name, self._log_in), "", "login")
                button("Forget the login", partial(self._attempt, name, _log_out), "quiet")
            return
        login = self._login[1]
        with div("line"):
            with tag("a", "button primary", href=login.url, target="_blank", rel="noopener noreferrer"):
                icon("open_in_new")
                tag("span", "", "Open the provider's page")
            button("Cancel", self._cancel)
        if login.listening:
            say("info", f"Waiting for the provider to send you to `{login.redirect_uri}`")
        with labelled(
            "Or paste the address that the browser ends at"
            if login.listening
            else "Then paste the address that the browser ends at"
        ):
            text_box("Address after the login", "", login.paste, "code")

    def _cancel(self) -> None:
        if self._login:
            self._login[1].cancel()

    async def _test(self, name: str) -> None:
        given = section(self._session.draft.data, ("connections", name, "test"))
        try:
            writes = Call.model_validate(given | {"connection": name}).writes
        except ValueError:  # The test says what is wrong.
            writes = False
        if not writes or await ask(
            "Send a real request?", "This test call may change data on the server.", "Send it"
        ):
            await self._attempt(name, _probe)

    async def _attempt(self, name: str, work: Callable[[str, Job], _Outcome]) -> None:
        if self._busy:
            return
        session, key = self._session, self._key(name)
        self._busy, self._outcomes, self._loop = True, {}, asyncio.get_running_loop()
        session.redraw()
        try:
            job = session.trials.connection(session.draft.data, session.draft.origin, name)
            self._outcomes = {key: await asyncio.to_thread(work, name, job)}
        except RowcallError as error:
            self._outcomes = {
                key: _Outcome("bad", session.plainly(error).removeprefix(f"connections.{name}."))
            }
        finally:
            self._busy, self._login = False, None
            session.redraw()

    def _log_in(self, name: str, job: Job) -> _Outcome:
        with begin_login(name, job) as login:
            if not login.url.lower().startswith(("https://", "http://")):
                raise UsageError("`authorize_url` must start with https:// or http://")
            self._login = name, login
            self._loop.call_soon_threadsafe(self._session.redraw)
            login.wait()
        return _Outcome("good", "You are logged in")


def _log_out(name: str, job: Job) -> _Outcome:
    log_out(name, job)
    return _Outcome("info", f"No tokens are stored for {name} now")


def _probe(name: str, job: Job) -> _Outcome:
    exchanges: list[Exchange] = []
    probe = test_connection(name, job, observe=exchanges.append)
    traffic = Traffic.of(exchanges[-1]) if exchanges and probe.status else None
    return _Outcome("good" if probe.ok else "bad", probe.message, traffic)
