"""A flow for one operation of an OpenAPI 3 or Swagger 2 description."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urljoin

from rowcall.errors import UsageError
from rowcall.flow.load import build, suggestion
from rowcall.importers.description import Description
from rowcall.importers.references import Data, literal, map_texts, slug
from rowcall.request.secrets import is_credential
from rowcall.request.urls import SCHEME
from rowcall.values.json import text

NO_SERVER = "https://api.example"
"""The `base_url` where the description names no server."""

_METHODS = ("get", "post", "put", "patch", "delete", "head")
_SECTIONS = {"query": "query", "header": "headers", "cookie": "cookies"}
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "pipes": "|", "tsv": "\t"}
_GRANTS = {
    **dict.fromkeys(("clientCredentials", "application"), "client_credentials"),
    **dict.fromkeys(("authorizationCode", "accessCode"), "authorization_code"),
    "password": "password",
}


class Operation(NamedTuple):
    id: str
    """Its operationId, or else its method and path."""
    method: str
    path: str
    summary: str


def openapi_operations(path: str | os.PathLike[str]) -> list[Operation]:
    with _described(path) as description:
        return _operations(description)


def from_openapi(
    path: str | os.PathLike[str], operation: str, base_url: str | None = None
) -> tuple[Data, list[str]]:
    """The flow, and the names of the secrets that it needs. `operation` is an id, or such as `GET /pets`.

    Each required parameter becomes one of the flow's `params`, with the description's example as its value.
    """
    with _described(path) as description:
        known = _operations(description)
        chosen = [each for each in known if each.id == operation] or [
            each
            for each in known
            if operation.lower() in (each.id.lower(), f"{each.method} {each.path}".lower())
        ]
        if not chosen:
            close = suggestion(operation, [each.id for each in known][:200])
            raise UsageError(f"{path} has no operation `{operation}`{close}")
        maker = _Maker(description, chosen[0])
        data = maker.flow(base_url)
    build(data)
    return data, maker.secrets


@contextmanager
def _described(path: str | os.PathLike[str]) -> Iterator[Description]:
    try:
        yield Description(path)
    except (AttributeError, TypeError, KeyError, IndexError, ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} does not follow the OpenAPI format ({error}). Check it with an OpenAPI validator"
        ) from None


def _operations(description: Description) -> list[Operation]:
    found = []
    for path, item in (description.root.get("paths") or {}).items():
        for method, operation in description.resolved(item).items() if path.startswith("/") else ():
            if method in _METHODS:
                summary = " ".join(text(operation.get("summary") or operation.get("description")).split())
                name = text(operation.get("operationId")) or f"{method.upper()} {path}"
                found.append(Operation(name, method.upper(), path, summary[:200]))
    return found


class _Maker:
    def __init__(self, description: Description, chosen: Operation) -> None:
        self.secrets: list[str] = []
        self._description = description
        self._root = description.root
        self._chosen = chosen
        self._item = description.resolved(self._root["paths"][chosen.path])
        self._operation = self._item[chosen.method.lower()]
        self._name = slug(text((self._root.get("info") or {}).get("title")))[:40] or "api"
        self._params: Data = {}

    def flow(self, base_url: str | None) -> Data:
        chosen, resolved = self._chosen, self._description.resolved
        base_url = base_url or self._server()
        connection = {"base_url": base_url, **self._security(base_url)}
        called = slug(chosen.id)
        step: Data = {"name": "call" if called in ("", "input") else called, "connection": self._name}
        listed = [*(self._item.get("parameters") or ()), *(self._operation.get("parameters") or ())]
        parameters = {(each["in"], text(each["name"])): each for each in map(resolved, listed)}
        step |= {} if chosen.method == "GET" else {"method": chosen.method}
        step["url"] = re.sub(
            r"\{([^}]+)\}|\$(?=\{)",  # `$` and a placeholder would read as the escape `$${`
            lambda name: self._refer(name[1], parameters.get(("path", name[1]), {})) if name[1] else "%24",
            chosen.path,
        )
        for (place, name), parameter in parameters.items():
            if place in _SECTIONS and parameter.get("required"):
                step.setdefault(_SECTIONS[place], {}).update(self._fields(name, parameter))
        self._add_body(step, list(parameters.values()))
        if chosen.method not in ("GET", "HEAD"):
            step["paginate"] = "none"  # Following a link would send the write again.
        data = {"params": self._params, "connections": {self._name: connection}, "steps": [step]}
        return {key: value for key, value in data.items() if value}

    def _server(self) -> str:
        root = self._root
        if host := root.get("host"):
            schemes = root.get("schemes") or ["https"]
            return f"{'https' if 'https' in schemes else 'http'}://{host}{root.get('basePath') or ''}"
        servers = self._operation.get("servers") or self._item.get("servers") or root.get("servers") or [{}]
        variables = servers[0].get("variables") or {}
        url = re.sub(
            r"\{([^}]+)\}",
            lambda name: text(variables.get(name[1], {}).get("default", name[1])),
            servers[0].get("url") or root.get("basePath") or "",
        )
        return literal(url if SCHEME.match(url) else urljoin(NO_SERVER, url))

    def _secret(self, what: str) -> str:
        if (name := slug(f"{self._name}_{what}")) not in self.secrets:
            self.secrets.append(name)
        return f"${{secret:{name}}}"

    def _refer(self, name: str, parameter: Data, value: Any = None) -> str:
        """A placeholder for a value that the user is to choose."""
        if is_credential(name) and parameter.get("in") != "path":
            return self._secret(name)
        value = self._description.example(parameter) if value is None else value
        if isinstance(value, list):
            style = parameter.get("style") or parameter.get("collectionFormat") or ""
            value = _SEPARATORS.get(style, ",").join(map(text, value))
        key = re.sub(r"[^\w.-]+", "_", name)
        self._params.setdefault(key, "example" if value in (None, "") else value)
        return f"${{param:{key}}}"

    def _fields(self, name: str, parameter: Data) -> Data:
        value = self._description.example(parameter)
        spread = parameter.get("explode", "swagger" not in self._root) and parameter["in"] == "query"
        if isinstance(value, dict) and spread and "content" not in parameter:
            deep = parameter.get("style") == "deepObject"
            names = {f"{name}[{key}]" if deep else key: each for key, each in value.items()}
            return {key: self._refer(key, parameter, each) for key, each in names.items()}
        if isinstance(value, list) and (spread or parameter.get("collectionFormat") == "multi"):
            return {name: map_texts(value, literal)}
        return {name: self._refer(name, parameter, value)}

    def _add_body(self, step: Data, parameters: list[Data]) -> None:
        description = self._description
        content = description.resolved(self._operation.get("requestBody") or {}).get("content") or {}
        consumes = self._operation.get("consumes") or self._root.get("consumes") or []
        if fields := {each["name"]: each for each in parameters if each["in"] == "formData"}:
            files = any(each.get("type") == "file" for each in fields.values())
            required = [name for name, each in fields.items() if each.get("required")]
            kind = "multipart/form-data" if files else "application/x-www-form-urlencoded"
            content = {kind: {"schema": {"properties": fields, "required": required}}}
        for each in parameters:
            if each["in"] == "body":
                content = dict.fromkeys(consumes or ["application/json"], each)
        if not content:
            return
        kind = min(content, key=lambda kind: ("json" not in kind, "form" not in kind))
        media = content[kind] or {}
        value = map_texts(description.example(media), literal)
        if "json" in kind or kind == "*/*":
            step["json"] = {} if value is None else value
        elif "urlencoded" in kind:
            step["form"] = value or {}
        elif kind.startswith("multipart/"):
            properties = description.resolved(media.get("schema") or {}).get("properties") or {}
            step["multipart"] = {
                name: {"file": self._refer(name, {}, "upload.bin")}
                if description.is_file(properties.get(name) or {})
                else {"json": each}
                if isinstance(each, dict | list)
                else each
                for name, each in (value or {}).items()
            }
        elif kind.startswith("text/") and isinstance(value, str):
            step["text"] = value
        else:
            step["file"] = self._refer("file", {}, "upload.bin")
        if "*" not in kind and "form" not in kind and kind != "application/json":
            step.setdefault("headers", {})["Content-Type"] = literal(kind)

    def _security(self, base_url: str) -> Data:
        """The settings for the first of the operation's alternatives that a flow can express."""
        root = self._root
        schemes = (
            (root.get("components") or {}).get("securitySchemes") or root.get("securityDefinitions") or {}
        )
        for needed in filter(None, self._operation.get("security", root.get("security")) or ()):
            auths = [
                self._auth(self._description.resolved(schemes[name]), scopes or [], base_url)
                for name, scopes in needed.items()
            ]
            auths.sort(key=lambda auth: auth.get("type") == "api_key")
            if all(auths) and all(auth["type"] == "api_key" for auth in auths[1:]):
                settings: Data = {"auth": auths[0]}
                for key in auths[1:]:
                    settings.setdefault(_SECTIONS[key["in"]], {})[key["name"]] = key["value"]
                return settings
            self.secrets.clear()
        return {}

    def _auth(self, scheme: Data, scopes: list[str], base_url: str) -> Data:
        secret = self._secret
        kind = text(scheme.get("scheme") if scheme["type"] == "http" else scheme["type"]).lower()
        if kind == "apikey":
            name = scheme["name"]
            return {"type": "api_key", "name": literal(name), "value": secret(name), "in": scheme["in"]}
        if kind in ("basic", "digest"):
            return {"type": kind, "username": secret("username"), "password": secret("password")}
        flows = scheme.get("flows") or {scheme.get("flow"): scheme}
        for name, grant in _GRANTS.items() if kind == "oauth2" else ():
            if flow := flows.get(name):
                auth: Data = {"type": "oauth2", "grant": grant}
                auth["token_url"] = literal(urljoin(base_url, flow["tokenUrl"]))
                if grant == "authorization_code":
                    auth["authorize_url"] = literal(urljoin(base_url, flow["authorizationUrl"]))
                keys = ["client_id", "client_secret", *(["username", "password"] * (grant == "password"))]
                auth |= {key: secret(key) for key in keys}
                return auth | ({"scopes": map_texts(scopes, literal)} if scopes else {})
        return (
            {"type": "bearer", "token": secret("token")}
            if kind in ("bearer", "oauth2", "openidconnect")
            else {}
        )
