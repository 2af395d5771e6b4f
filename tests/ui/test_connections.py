"""Logging in to an API from the page, in a real browser."""

from pathlib import Path
from urllib.parse import parse_qs, urlencode

from playwright.sync_api import expect

from rowcall.flow.auth import TYPES
from tests.servers.api import Answer
from tests.support import rowcall_command, write
from tests.ui.support import TOKEN, box, click, enter, open_flow, problem, shows

FIELD_OF = {
    "basic": "Password",
    "digest": "Username",
    "api_key": "Value",
    "login": "Token",
    "oauth2": "Client ID",
    "oauth1": "Consumer key",
    "aws_sigv4": "Service",
    "bearer": "Token",
}


def provider(seen):
    if seen.path == "/authorize":
        back = urlencode({"code": "the-code", "state": seen.query["state"]})
        return Answer(None, 302, {"Location": f"{seen.query['redirect_uri']}?{back}"})
    if seen.path == "/token":
        assert parse_qs(seen.body.decode())["code"] == ["the-code"]
        return {"access_token": "granted-token", "token_type": "Bearer", "expires_in": 3600}
    who = {f"Bearer {TOKEN}": "by_key", "Bearer granted-token": "by_login"}.get(
        seen.headers.get("authorization")
    )
    return [{who: seen.headers["authorization"]}] if who else Answer({"message": "Who are you?"}, 401)


def test_each_login_has_a_form_and_a_token_and_an_oauth_login_work(page, serve):
    api = serve(provider)
    write("me.yaml", f"steps:\n  - {{name: me, url: '{api.url}/me'}}\noutput: me.csv\n")
    open_flow(page, "me.yaml")
    click(page, "Connections")
    expect(page.get_by_text("No connections yet")).to_be_visible()
    click(page, "Build")
    click(page, "API call: me")
    click(page, "Add a key or login")
    assert FIELD_OF.keys() == TYPES.keys()
    for kind, field in FIELD_OF.items():
        box(page, "Sign in with").select_option(kind)
        expect(box(page, field)).to_be_visible()
    expect(box(page, "Token")).to_have_attribute("type", "password")
    enter(page, "Token", "a-wrong-token")
    click(page, "Test connection")
    expect(problem(page)).to_contain_text("The credentials are at fault")
    click(page, "Build")
    click(page, "Set up the login")
    click(page, "Set me_token")
    enter(page, "Secret value", TOKEN)
    click(page, "Store")
    click(page, "Build")
    shows(page, "by_key")
    expect(page.locator(".preview td")).to_have_text(["Bearer ***"])

    click(page, "Edit the connection")
    box(page, "Sign in with").select_option("oauth2")
    box(page, "Grant").select_option("authorization_code")
    enter(page, "Authorize URL", "authorize")
    enter(page, "Token URL", "token")
    enter(page, "Client ID", "rowcall")
    enter(page, "Client secret", "a-client-secret")
    enter(page, "Redirect URI", "http://127.0.0.1:0/callback")
    click(page, "Log in")
    page.get_by_role("link", name="Open the provider's page").click()
    expect(page.get_by_text("You are logged in")).to_be_visible()
    page.bring_to_front()
    click(page, "Back to the flow")
    shows(page, "by_login")
    click(page, "Save")
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    for secret in (TOKEN, "a-wrong-token", "a-client-secret", "granted-token"):
        assert secret not in page.content() + Path("me.yaml").read_text()
    rowcall_command("run", "me.yaml")
    assert Path("me.csv").read_text().startswith("by_login\n")
