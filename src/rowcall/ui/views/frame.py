"""What every screen has."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

from nicegui import ui

from rowcall.ui.views.kit import blank, div, sentence, tag


def begin(title: str = "") -> None:
    ui.page_title(f"{title} · rowcall" if title else "rowcall")
    if "token" in (request := ui.context.client.request).query_params:  # The cookie has it now.
        ui.navigate.history.replace(str(request.url.remove_query_params("token")))


def address(flow: str, **more: str | int) -> str:
    return "/flow?" + urlencode({"file": flow, **more})


@contextmanager
def bar() -> Iterator[None]:
    with tag("header", "bar"):
        with tag("a", "brand", href="/", title="All flows"):
            tag("img", src="/favicon.ico", alt="")
            tag("span", "", "rowcall")
        yield


def dead_end(message: str) -> None:
    with bar():
        pass
    with div("grow centre"), blank("draft", "This flow cannot be opened", sentence(message)):
        tag("a", "button primary", "Show all flows", href="/")
