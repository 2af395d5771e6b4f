"""What puts credentials on one attempt at a request. No I/O, apart from hashing a file to sign it."""

import base64
import hashlib
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode

import pycurl

from rowcall.errors import RowError, SettingError
from rowcall.flow.auth import ApiKey, Auth, AwsSigV4, Basic, Bearer, Digest, Login, OAuth1, OAuth2
from rowcall.flow.base import Model
from rowcall.request import urls
from rowcall.request.builder import check_name, header_value
from rowcall.request.message import Headers, Request
from rowcall.request.placeholders import Constants


class Signer:
    def __init__(self) -> None:
        self.options: dict[int, Any] = {}
        """For the schemes that libcurl carries out."""
        self.flags: list[str] = []
        """The same for the curl command, with no secret in them."""

    def sign(self, request: Request) -> Request:
        return request


class Placed(Signer):
    """A value in a header, the query or a cookie."""

    def __init__(self, place: str, name: str, prefix: str = "") -> None:
        super().__init__()
        if place != "query":
            check_name(name, place, "auth", "name")
        self._place = place
        self._name = name
        self._prefix = f"{prefix.strip()} ".lstrip()
        self.set("***")

    def set(self, value: str) -> "Placed":
        """Raises RowError for a value that cannot be sent."""
        if not value.lower().startswith(self._prefix.lower()):
            value = self._prefix + value
        self._value = value if self._place == "query" else header_value(self._name, value)
        self._given: Headers | None = None
        self._signed: Headers = ()
        return self

    def sign(self, request: Request) -> Request:
        if self._place == "query":
            return request.with_url(urls.with_param(request.url, self._name, self._value))
        # Most steps have one tuple of headers for all rows, and the transport sets a tuple only once.
        if request.headers is not self._given:
            self._given = request.headers
            if self._place == "header":
                self._signed = request.with_header(self._name, self._value).headers
            else:
                self._signed = request.with_cookies({self._name: self._value}).headers
        return Request(request.method, request.url, self._signed, request.body)


class _Digest(Signer):
    def __init__(self, username: str, password: str) -> None:
        super().__init__()
        self.options = {pycurl.HTTPAUTH: pycurl.HTTPAUTH_DIGEST, **_login(username, password)}
        self.flags = ["--digest", "--user", f"{username}:***"]


def _login(username: str, password: str) -> dict[int, Any]:
    if "\0" in username + password:
        raise RowError("a credential holds a null character")
    return {pycurl.USERNAME: username.encode(), pycurl.PASSWORD: password.encode()}


class _OAuth1(Signer):
    def __init__(self, spec: OAuth1, get: Callable[[str], str]) -> None:
        from oauthlib.oauth1 import Client

        super().__init__()
        self._client: Any = Client(
            get("consumer_key"),
            get("consumer_secret"),
            get("token") or None,
            get("token_secret") or None,
            signature_method=spec.signature_method,
            realm=get("realm") or None,
        )
        self._in_query = spec.in_ == "query"

    def sign(self, request: Request) -> Request:
        from oauthlib.common import Request as Signable

        client = self._client
        # A link or a redirect may repeat the signature of the request before it.
        url = request.without_params(lambda name, value: name.startswith("oauth_")).url
        address, _, query = url.partition("#")[0].partition("?")
        if isinstance(request.body, bytes) and "urlencoded" in (request.header("content-type") or ""):
            query += "&" + request.body.decode(errors="replace")
        # The library refuses characters such as `[` and `|` in a query, and signs the decoded values anyway.
        signable = Signable(f"{address}?{urlencode(parse_qsl(query, keep_blank_values=True))}")
        signable.http_method = request.method  # type: ignore[assignment]
        signable.oauth_params = values = client.get_oauth_params(signable)
        values.append(("oauth_signature", client.get_oauth_signature(signable)))
        if self._in_query:
            return request.with_url(
                urls.with_query(url, "&".join(f"{k}={urls.escaped(v)}" for k, v in values))
            )
        realm = [("realm", client.realm)] if client.realm else []
        header = "OAuth " + ", ".join(f'{key}="{urls.escaped(value)}"' for key, value in [*realm, *values])
        return request.with_url(url).with_header("Authorization", header)


class _SigV4(Signer):
    def __init__(self, spec: AwsSigV4, get: Callable[[str], str], constants: Constants) -> None:
        super().__init__()
        if spec.access_key or spec.secret_key:
            if not (spec.access_key and spec.secret_key):
                raise SettingError("give both `access_key` and `secret_key`, or neither", "auth")
            keys, token = (get("access_key"), get("secret_key")), get("session_token")
        else:
            keys = constants.get("env", "AWS_ACCESS_KEY_ID"), constants.get("env", "AWS_SECRET_ACCESS_KEY")
            token = get("session_token") or constants.secrets.add(os.environ.get("AWS_SESSION_TOKEN", ""))
        self._s3 = get("service") == "s3"
        self._token = Placed("header", "X-Amz-Security-Token").set(token) if token else Signer()
        scope = f"aws:amz:{get('region')}:{get('service')}"
        # libcurl signs only a path that it may normalise. A cell that is `.` or `..` has failed before this.
        self.options = {pycurl.AWS_SIGV4: scope.encode(), pycurl.PATH_AS_IS: 0, **_login(*keys)}
        self.flags = ["--aws-sigv4", scope, "--user", "***:***"]

    def sign(self, request: Request) -> Request:
        request = self._token.sign(request)
        if self._s3 or request.body is None or isinstance(request.body, bytes):
            return request
        # libcurl cannot hash a body that it has yet to read, and only S3 takes an unsigned one.
        digest = hashlib.sha256()
        with request.body.open() as stream:
            while block := stream.read(2**20):
                digest.update(block)
        return request.with_header("X-Amz-Content-Sha256", digest.hexdigest())


def setting(spec: Model, key: str, constants: Constants) -> str:
    """One key of `auth`, with its placeholders filled in."""
    try:
        return constants.expand(getattr(spec, key) or "")
    except SettingError as error:
        raise SettingError(str(error), "auth", key) from None


def basic(username: str, password: str, constants: Constants) -> str:
    """What follows `Basic`."""
    encoded = base64.b64encode(f"{username}:{password}".encode()).decode()
    return constants.secrets.add(encoded, configured=False)


def signer_for(spec: Auth | None, constants: Constants) -> Signer:
    """For a login or OAuth 2, it is a Placed that has yet to be given its token."""

    def get(key: str) -> str:
        assert spec
        return setting(spec, key, constants)

    def filled(key: str) -> str:
        if not (value := get(key).strip()):
            raise SettingError("this is empty", "auth", key)
        return constants.secrets.add(value)

    try:
        match spec:
            case Basic():
                if ":" in get("username"):
                    raise SettingError("Basic cannot send a user name that holds a colon", "auth", "username")
                return Placed("header", "Authorization", "Basic").set(
                    basic(get("username"), get("password"), constants)
                )
            case Digest():
                return _Digest(get("username"), get("password"))
            case Bearer():
                return Placed("header", "Authorization", "Bearer").set(filled("token"))
            case ApiKey():
                return Placed(spec.in_, get("name")).set(filled("value"))
            case OAuth1():
                return _OAuth1(spec, get)
            case AwsSigV4():
                return _SigV4(spec, get, constants)
            case OAuth2():
                return Placed("header", "Authorization", "Bearer")
            case Login() if spec.token:
                usual = spec.prefix is None and (spec.in_, spec.name.lower()) == ("header", "authorization")
                return Placed(spec.in_, get("name"), "Bearer" if usual else get("prefix"))
    except RowError as error:
        raise SettingError(str(error), "auth") from None
    return Signer()
