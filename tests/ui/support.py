"""What a user does on the page, and the APIs that the tests point it at."""

from pathlib import Path

from playwright.sync_api import expect

from rowcall.cli.demo import SENSES
from tests.servers.api import Answer
from tests.support import rowcall_command

TOKEN = "t0ps3cr3t-0wl"


def dictionary(seen):
    if seen.headers.get("authorization") != f"Token {TOKEN}":
        return Answer({"detail": "Authentication credentials were not provided."}, 401)
    if seen.last not in SENSES:
        return Answer([{"message": "No definition :("}], 404)
    senses = [{"type": "noun", "definition": text, "example": example} for text, example in SENSES[seen.last]]
    return {"definitions": senses, "word": seen.last, "pronunciation": None}


def orders(seen):
    page = int(seen.query.get("page", 1))
    numbers = range((page - 1) * 20, min(page * 20, 95))
    records = [
        {"id": 10**18 + n, "total": f"{n}.5", "customer": {"name": f"Shop {n % 7}"}, "tags": ["new"]}
        for n in numbers
    ]
    return {"data": records, "total": 95}


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def box(page, label):
    return page.get_by_label(label, exact=True)


def enter(page, label, text):
    box(page, label).fill(text)
    box(page, label).blur()


def open_flow(page, name):
    page.reload()
    page.get_by_role("link", name=name).click()


def drop(scope, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content.encode()}
    page = getattr(scope, "page", scope)
    with page.expect_file_chooser() as chooser:
        scope.get_by_role("button", name="Drop").click()
    chooser.value.set_files(file)


def shows(page, *names):
    """Waits until the preview has settled with these columns."""
    expect(page.locator(".preview[aria-busy=false] th")).to_have_text(list(names))


def problem(page):
    return page.locator(".notice.bad:visible")


def column(page, number):
    return page.locator(f".preview td:nth-child({number})")


def state_is(page, state):
    expect(page.locator(".run-head h1")).to_have_text(state)


def download(page, name):
    with page.expect_download() as arriving:
        page.get_by_role("link", name=f"Download {name}").click()
    assert arriving.value.suggested_filename == name
    return Path(arriving.value.path()).read_bytes()


def same_from_the_command(flow, files):
    for name in files:
        Path(name).unlink()
    rowcall_command("run", flow, "--fresh")
    assert {name: Path(name).read_bytes() for name in files} == files
