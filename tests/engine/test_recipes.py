"""Each recipe in the docs imports a whole imitation of its API."""

import re

import pytest

import rowcall
from tests.servers.api import Answer
from tests.support import ROOT, write

RECIPES = dict(
    re.findall(
        r"^## (.+)\n(?s:.*?)```yaml\n((?s:.*?))```", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE
    )
)
COUNT, CAP = 130, 50


def page(start):
    """The records, and where the next page starts."""
    start = int(start)
    return [
        {"id": f"r{n}"} for n in range(start, min(COUNT, start + CAP))
    ], start + CAP if start + CAP < COUNT else None


def github(seen, url):
    number = int(seen.query.get("page", 1))
    rows, more = page((number - 1) * CAP)
    links = [f'<{url}/repositories/1/issues?page={number + 1}>; rel="next"'] if more else []
    return Answer(
        rows, headers={"Link": ", ".join([*links, f'<{url}/repositories/1/issues?page=1>; rel="first"'])}
    )


def stripe(seen, url):
    rows, more = page(int(seen.query.get("starting_after", "r-1")[1:]) + 1)
    return {"object": "list", "url": "/v1/charges", "has_more": bool(more), "data": rows}


def slack(seen, url):
    cursor = seen.query.get("cursor", "0=")
    rows, more = ([], CAP) if cursor == "gap=" else page(cursor[:-1])
    following = "gap=" if cursor == "0=" else f"{more}=" if more else ""
    return {"ok": True, "channels": rows, "response_metadata": {"next_cursor": following}}


def hubspot(seen, url):
    assert seen.json["properties"] == ["email"]
    rows, more = page(seen.json.get("after", 0))
    return {"total": COUNT, "results": rows} | ({"paging": {"next": {"after": str(more)}}} if more else {})


def salesforce(seen, url):
    assert ("q" in seen.query) == (seen.last == "query")
    rows, more = page(seen.last.partition("-")[2] or 0)
    link = {"nextRecordsUrl": f"/services/data/v60.0/query/01gD-{more}"} if more else {}
    return {"totalSize": COUNT, "done": not more, **link, "records": rows}


def jira(seen, url):
    start = int(seen.query["startAt"])
    return {"startAt": start, "maxResults": CAP, "total": COUNT, "issues": page(start)[0]}


def graph(seen, url):
    rows, more = page(seen.query.get("$skiptoken", "X'0").removeprefix("X'"))
    link = {"@odata.nextLink": f"{url}/v1.0/users?$top=999&$skiptoken=X%27{more}"} if more else {}
    return {"@odata.context": f"{url}/v1.0/$metadata#users", **link, "value": rows}


def airtable(seen, url):
    rows, more = page(seen.query.get("offset", "itr/0").removeprefix("itr/"))
    return {"records": rows} | ({"offset": f"itr/{more}"} if more else {})


def crossref(seen, url, scroll=[0]):  # noqa: B006
    scroll[0] = 0 if seen.query["cursor"] == "*" else scroll[0] + CAP
    return {
        "status": "ok",
        "message": {"next-cursor": "DnF+1==", "total-results": COUNT, "items": page(scroll[0])[0]},
    }


IMITATIONS = {
    "GitHub": github,
    "Stripe": stripe,
    "Slack": slack,
    "HubSpot search": hubspot,
    "Salesforce": salesforce,
    "Jira": jira,
    "Microsoft Graph": graph,
    "Airtable": airtable,
    "Crossref": crossref,
}


@pytest.mark.parametrize("name", sorted(RECIPES.keys() | IMITATIONS.keys()))
def test_the_recipe_imports_every_record(serve, monkeypatch, name):
    api = serve(lambda seen: IMITATIONS[name](seen, api.url))
    flow, hosts = re.subn(r"https://[^/]+", api.url, RECIPES[name])
    assert hosts == 1
    monkeypatch.setenv("JIRA_USER", "someone")
    for secret in re.findall(r"secret:(\w+)", flow):
        monkeypatch.setenv(f"ROWCALL_SECRET_{secret.upper()}", "a-token")
    table = rowcall.run(write("flow.yaml", flow)).table
    assert table["id"].to_list() == [f"r{n}" for n in range(COUNT)]
    assert len(api.seen) <= 4
    assert all(("authorization" in seen.headers) == ("secret:" in flow) for seen in api.seen)
