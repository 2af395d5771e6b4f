"""A flow from a curl command, such as a browser's "copy as cURL" gives."""

import base64
import json
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote

from rowcall.errors import UsageError
from rowcall.flow.load import MAX_FILE, build
from rowcall.importers.references import Data, exact, literal, map_texts, slug, with_references
from rowcall.importers.words import VARIABLE, split
from rowcall.request.urls import SCHEME, with_query
from rowcall.values.json import spell_out_surrogates

Options = dict[str, list[str]]
MOST_WORDS = 2000

_SHORT = {
    "X": "request",
    "H": "header",
    "d": "data",
    "F": "form",
    "b": "cookie",
    "u": "user",
    "A": "user-agent",
    "e": "referer",
    "x": "proxy",
    "E": "cert",
    "T": "upload-file",
    "m": "max-time",
    "U": "proxy-user",
    "G": "get",
    "I": "head",
    "k": "insecure",
    "o": "output",
    "c": "cookie-jar",
    "w": "write-out",
    "D": "dump-header",
    "g": "globoff",
    **dict.fromkeys("sSLivfOJN#46", "silent"),
}
_DATA = ("data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json")
_WITH_VALUE = {
    *_DATA, "request", "header", "form", "form-string", "cookie", "user", "user-agent", "referer", "url",
    "url-query", "proxy", "proxy-user", "cert", "key", "cacert", "upload-file", "max-time", "max-redirs",
    "oauth2-bearer", "aws-sigv4", "output", "cookie-jar", "write-out", "dump-header", "connect-timeout",
    "retry", "retry-delay",
}  # fmt: skip
_WITHOUT_VALUE = {
    "get", "head", "insecure", "digest", "basic", "location-trusted", "globoff", "path-as-is", "compressed",
    "silent", "show-error", "location", "include", "verbose", "fail", "fail-with-body", "no-progress-meter",
    "http1.1", "http2", "tlsv1.2", "tlsv1.3", "remote-name", "no-buffer", "progress-bar", "ipv4", "ipv6",
}  # fmt: skip
# These are set for each call, describe the browser, or would get a 304 with no rows.
_DROPPED = re.compile(
    r"sec-.*|:.*|accept-encoding|content-length|connection|te|priority|if-none-match|if-modified-since"
)


def from_curl(command: str, name: str = "api") -> tuple[Data, dict[str, str]]:
    """The flow, with a connection called `name`, and the values of the secrets that it refers to."""
    if len(command) > MAX_FILE:
        raise UsageError("the command is larger than 2 MB, the limit for a flow file")
    name = slug(name) or "api"
    options = _options(split(command))
    if len(options["url"]) != 1:
        raise UsageError(f"the curl command needs one URL, and has {len(options['url'])}")
    url = options["url"][0] if options["globoff"] else re.sub(r"\\([\[\]{}])", r"\1", options["url"][0])
    url = url if SCHEME.match(url) or url.startswith(VARIABLE) else f"http://{url}"
    parts = re.fullmatch(r"((?i:https?)://|(?=\0))(?:([^/?#]*)@)?([^/?#]+)([^#]*).*", url, re.DOTALL)
    if not parts:
        raise UsageError("the curl command's URL is not an http or https URL")
    scheme, login, host, path = parts.groups()
    headers = _headers(options)
    step: Data = {"connection": name, "url": with_query(path or "/", "&".join(options["url-query"]))}
    step |= _sending(options, headers, step["url"])
    connection = {"base_url": scheme + (f"{login}@" if login else "") + host, **_settings(options, headers)}
    if _take(headers, "host", keep=True) == host:
        _take(headers, "host")
    if kind := _take(headers, "content-type"):
        step["headers"] = {"Content-Type": kind}
    if headers:
        connection["headers"] = headers
    data = map_texts({"connections": {name: connection}, "steps": [step]}, _template)
    data, secrets = with_references(data, name)
    build(data)
    return data, secrets


def _template(text: str) -> str:
    return re.sub(f"{VARIABLE}(\\w+){VARIABLE}", r"${env:\1}", literal(text))


def _options(words: list[str]) -> Options:
    if not words or words[0].lower() not in ("curl", "curl.exe"):
        raise UsageError("this is not a curl command. In a browser's network tab, choose Copy as cURL")
    if len(words) > MOST_WORDS:
        raise UsageError(f"the command has more than {MOST_WORDS:,} words, which is the limit")
    options: Options = defaultdict(list)
    left = words[:0:-1]
    while left:
        word = left.pop()
        name, value = "url", word
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        elif word.startswith("-") and len(word) > 1:
            name, value = _SHORT.get(word[1], word[1]), word[2:]
            if value and name in _WITHOUT_VALUE:
                left.append(f"-{value}")
        if name in _WITHOUT_VALUE:
            options[name].append("on")
            continue
        if name not in _WITH_VALUE:
            flag = f"--{name}" if len(name) > 1 else f"-{name}"
            raise UsageError(f"curl's option {flag} has no counterpart in a flow. Take it out of the command")
        if word.startswith("-") and not value:
            if not left:
                raise UsageError(f"curl's option {word} has no value")
            value = left.pop()
        if name in ("data-urlencode", "url-query"):
            key, equals, text = value.partition("=") if "=" in value else ("", "", value)
            if not equals and "@" in text:
                raise UsageError(f"--{name} reads a file here. Put the text itself in the command")
            value = (key + equals if key else "") + quote(text, safe=VARIABLE)
        options[name].append(value)
        if name in _DATA:
            options["body"].append(value)
            options["body-file"] += [value[1:]] if value.startswith("@") and name != "data-raw" else []
    return options


def _headers(options: Options) -> dict[str, str]:
    lines = [*options["header"], *(f"Referer: {each}" for each in options["referer"])]
    lines += [f"Cookie: {each}" for each in options["cookie"]]
    if any("=" not in each for each in options["cookie"] if each):
        raise UsageError("-b names a file of cookies. Give the cookies themselves: -b 'NAME=VALUE'")
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = line.partition(":")
        name, value = name.strip(" ;"), value.strip()
        if not colon and not line.endswith(";"):
            raise UsageError("a header in the curl command is not 'NAME: VALUE'")
        if name and (value or not colon) and not _DROPPED.fullmatch(name.lower()):
            earlier = _take(headers, name.lower())
            headers[name] = (
                earlier + ("; " if name.lower() == "cookie" else ", ") + value if earlier else value
            )
    return headers


def _take(headers: dict[str, str], name: str, *, keep: bool = False) -> str | None:
    key = next((key for key in headers if key.lower() == name), "")
    return headers.get(key) if keep else headers.pop(key, None)


def _settings(options: Options, headers: dict[str, str]) -> Data:
    last = {name: values[-1] for name, values in options.items() if values}
    # The colon of a Windows drive does not start the password.
    cert, password = [*re.split(r"(?<!^[A-Za-z]):|:(?![/\\])", last.get("cert", ""), maxsplit=1), ""][:2]
    tls: Data = {"ca": last.get("cacert"), "cert": cert, "key": last.get("key"), "password": password}
    tls = {key: value for key, value in tls.items() if value} | (
        {"verify": False} if "insecure" in last else {}
    )
    proxy = last.get("proxy")
    if proxy and "proxy-user" in last:
        scheme, _, host = proxy.rpartition("://")
        proxy = f"{scheme or 'http'}://{quote(last['proxy-user'], safe=':' + VARIABLE)}@{host}"
    settings = {
        "auth": _auth(last, headers),
        "user_agent": _take(headers, "user-agent") or last.get("user-agent"),
        "timeout": last.get("max-time"),
        "redirects": last.get("max-redirs"),
        "keep_sensitive_headers": "location-trusted" in last,
        "tls": tls,
        "proxy": proxy,
    }
    return {key: value for key, value in settings.items() if value}


def _auth(last: dict[str, str], headers: dict[str, str]) -> Data | None:
    scheme, _, token = (_take(headers, "authorization", keep=True) or "").partition(" ")
    if scheme == "Bearer" and token:
        _take(headers, "authorization")
        return {"type": "bearer", "token": token.strip()}
    if "oauth2-bearer" in last:
        return {"type": "bearer", "token": last["oauth2-bearer"]}
    login = last.get("user")
    if scheme == "Basic":
        try:
            login = base64.b64decode(token, validate=True).decode()
        except ValueError:
            return None
        if ":" not in login or VARIABLE in login:
            return None
        _take(headers, "authorization")
    if login is None:
        return None
    user, _, password = login.partition(":")
    if "aws-sigv4" in last:
        region, service = [*last["aws-sigv4"].split(":"), "", "", ""][2:4]
        if not service:
            raise UsageError("--aws-sigv4 needs its region and service here: aws:amz:REGION:SERVICE")
        keys = {"access_key": user, "secret_key": password}
        return {"type": "aws_sigv4", **keys, "region": region, "service": service}
    return {"type": "digest" if "digest" in last else "basic", "username": user, "password": password}


def _sending(options: Options, headers: dict[str, str], url: str) -> Data:
    step: Data = {}
    body, method = "&".join(options["body"]), "GET"
    if (
        sum(map(bool, [options["body"], options["form"] + options["form-string"], options["upload-file"]]))
        > 1
    ):
        raise UsageError("the curl command has more than one kind of body: -d, -F and -T exclude each other")
    files = options["body-file"] + options["upload-file"]
    if files and (len(files) > 1 or len(options["body"]) > 1 or options["get"] or "-" in files):
        raise UsageError("a flow can send one file as the whole body. Put the data itself in the command")
    if options["json"] and not _take(headers, "accept", keep=True):
        headers["Accept"] = "application/json"
    if options["get"]:
        step["url"] = with_query(url, body)
    elif options["form"] or options["form-string"]:
        parts = [(name, _part(value)) for name, _, value in (each.partition("=") for each in options["form"])]
        parts += [each.partition("=")[::2] for each in options["form-string"]]
        step["multipart"] = _grouped(parts)
        _take(headers, "content-type")
    elif options["upload-file"]:
        step["file"], method = options["upload-file"][-1], "PUT"
        if url.endswith("/"):
            step["url"] = url + quote(re.split(r"[/\\]", step["file"])[-1])
    elif options["body"]:
        default = "application/json" if options["json"] else "application/x-www-form-urlencoded"
        kind = _take(headers, "content-type") or default
        step |= {"file": options["body-file"][0]} if options["body-file"] else _body(body, kind)
        implied = {"json": "application/json", "form": "application/x-www-form-urlencoded", "multipart": kind}
        if implied.get(next(iter(step))) != kind:
            headers["Content-Type"] = kind
    if method == "GET" and step.keys() - {"url"}:
        method = "POST"
    method = (options["request"] or ["HEAD" if options["head"] else method])[-1].upper()
    return step if method == "GET" and not step.keys() - {"url"} else {"method": method, **step}


def _body(body: str, kind: str) -> Data:
    if body.lstrip().startswith(("{", "[")):
        return _json_body(body)
    if "urlencoded" in kind and all("=" in pair for pair in body.split("&")):
        try:
            return {"form": _grouped(parse_qsl(body, keep_blank_values=True, errors="strict"))}
        except UnicodeError:
            return {"text": body}
    if boundary := re.match(r'multipart/form-data;\s*boundary="?([^";]+)', kind):
        if not (parts := body.split(f"--{boundary[1]}")[1:-1]):
            raise UsageError("the multipart body has no parts. Give its fields with -F NAME=VALUE")
        return {"multipart": _grouped(list(map(_written_part, parts)))}
    return {"xml" if "xml" in kind else "text": body}


def _json_body(body: str) -> Data:
    """As text, if data in a flow would not mean the same."""

    def members(pairs: list[tuple[str, Any]]) -> Data:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a name is given twice")
        return found

    with suppress(ValueError, RecursionError):
        data = json.loads(
            body, parse_float=exact, parse_constant=int, object_pairs_hook=members, strict=False
        )
        if list(data) != ["jsonata"] and "\\u0000" not in body and spell_out_surrogates(body) == body:
            return {"json": data}
    return {"text": body}


def _part(value: str) -> Any:
    """What follows the name in -F."""
    if value.startswith("<"):
        raise UsageError("-F NAME=<FILE reads a field from a file. Put the text itself in the command")
    content, *settings = re.split(r";\s*(type|filename)=", value)
    named = {"content_type" if key == "type" else key: text.strip('"') for key, text in _twos(settings)}
    if content.startswith("@"):
        return {"file": content[1:].strip('"'), **named}
    content = quoted[1].replace('\\"', '"') if (quoted := re.fullmatch(r'"(.*)"', content)) else content
    return {"text": content, **named} if named else content


def _twos(items: list[str]) -> list[tuple[str, str]]:
    return list(zip(items[::2], items[1::2], strict=True))


def _written_part(part: str) -> tuple[str, Any]:
    """A browser copies a form's text, but of a file only the name."""
    head, content = [*re.split(r"\r?\n\r?\n", part, maxsplit=1), ""][:2]
    names = dict(re.findall(r'\b(name|filename)="([^"]*)"', head))
    content = content.removesuffix("\n").removesuffix("\r")
    kind = re.search(r"(?im)^content-type:(.+)", head)
    named = {"content_type": kind[1].strip()} if kind else {}
    if names.get("filename"):
        return names.get("name", ""), {"file": names["filename"], **named}
    return names.get("name", ""), {"text": content, **named} if named else content


def _grouped(pairs: list[tuple[str, Any]]) -> Data:
    fields = defaultdict(list)
    for name, value in pairs:
        fields[name].append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}
