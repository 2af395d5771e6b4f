"""New flow files: empty, or from a URL, a curl command or an operation of an OpenAPI description."""

import re
from pathlib import Path
from urllib.parse import unquote

from rowcall.errors import UsageError
from rowcall.flow.yaml import dump
from rowcall.importers import from_curl, from_openapi, keep_secrets, with_references
from rowcall.importers.references import slug
from rowcall.ui.draft import Data, section
from rowcall.ui.folder import free_name


def _topic(url: str) -> str:
    """The last fixed part of the path, which mostly says what the API gives."""
    path = re.sub(r"\$\{[^}]*\}|^\w+://[^/]*|[?#].*", "", url)
    words = [slug(unquote(part).partition(".")[0]) for part in path.split("/")]
    return next(
        (word for word in reversed(words) if re.fullmatch(r"[a-z_]{3,30}", word) and word != "input"), "api"
    )


def from_text(text: str, source: str | None) -> str:
    """`text` is a URL, a curl command or nothing. Gives the new file's name."""
    text = text.strip()
    if re.match(r"(\$ )?curl\b", text):
        data, secrets = from_curl(text)
    elif not text or re.fullmatch(r"(?i)https?://[^\s/]+.*", text):
        data, secrets = with_references({"steps": [{"url": text}]}, _topic(text))
    else:
        raise UsageError(
            "paste an address that starts with https:// or http://, or a command that starts with curl"
        )
    return _create(keep_secrets(data, secrets)[0], source)


def from_operation(description: Path, operation: str, source: str | None, server: str | None) -> str:
    return _create(from_openapi(description, operation, server)[0], source)


def _create(data: Data, source: str | None) -> str:
    first = section(data, ("steps", 0))
    topic = _topic(first.get("url", ""))
    steps = [{"name": topic} | first, *data["steps"][1:]]
    stem = Path(source).name.partition(".")[0] if source else topic
    name = free_name(f"{stem}.yaml", Path.cwd())
    flow = {key: value for key, value in data.items() if key not in ("steps", "output")}
    flow |= {"input": source} if source else {}
    flow |= {"steps": steps, "output": free_name(f"{Path(name).stem}_result.csv", Path.cwd())}
    with Path(name).open("x", encoding="utf-8") as file:
        file.write(dump(flow))
    return name
