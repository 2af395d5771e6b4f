"""The ways to log in to an API. Settings may hold `${secret:…}`, `${env:…}` and `${param:…}`, but no column."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from rowcall.flow.base import Model, Seconds, listed
from rowcall.flow.codes import Codes
from rowcall.flow.sending import Sending

Place = Literal["header", "query", "cookie"]

_PASSWORD: Any = {"format": "password"}


def _secret(*default: Any) -> Any:
    """A field that no repr shows, and that a form is to treat as a password."""
    return Field(*default, repr=False, json_schema_extra=_PASSWORD)


class Basic(Model):
    """A user name and a password, sent with each call."""

    type: Literal["basic"]
    """HTTP Basic."""
    username: str
    """The user name. Some APIs take their key here, with no password."""
    password: str = _secret("")
    """The password."""


class Digest(Model):
    """A user name and a password, proved in answer to the server's challenge."""

    type: Literal["digest"]
    """HTTP Digest."""
    username: str
    """The user name."""
    password: str = _secret()
    """The password."""


class Bearer(Model):
    """A token that does not change."""

    type: Literal["bearer"]
    """`Authorization: Bearer TOKEN`."""
    token: str = _secret()
    """The token, without the word Bearer."""


class ApiKey(Model):
    """A key in a header, the query or a cookie."""

    type: Literal["api_key"]
    """An API key."""
    name: str = "X-Api-Key"
    """The name of the header, query parameter or cookie."""
    value: str = _secret()
    """The key."""
    in_: Place = Field("header", alias="in")
    """Where the key goes."""


class Renewed(Model):
    """Credentials that run out, and are then obtained again."""

    lifetime: Seconds | None = Field(None, gt=0)
    """How long a token or session lasts, if the reply does not say. Default: until it is refused."""
    renew_on: Codes = ""
    """Status codes, besides 401, that mean the token or session has run out."""
    renew_if: str | None = None
    """A JSONata condition on a reply's body that means the token or session has run out."""


class Login(Renewed):
    """A call that gives a token, or starts a cookie session."""

    type: Literal["login"]
    """A login call."""
    request: Sending
    """The call that logs in: `{method, url, headers, json}` and so on. A relative URL joins `base_url`."""
    token: str | None = None
    """Where the reply holds the token: a path, `header:NAME`, `cookie:NAME` or `body`. Default: a cookie session."""
    expires_in: str = "$.expires_in"
    """Where the reply holds the token's life in seconds, or the time at which it ends: a path or `header:NAME`."""
    name: str = "Authorization"
    """The header, query parameter or cookie that carries the token."""
    in_: Place = Field("header", alias="in")
    """Where the token goes."""
    prefix: str | None = None
    """The word before the token. Default: `Bearer` in the Authorization header, and else none."""


def _scopes(value: Any) -> Any:
    return value.split() if isinstance(value, str) else listed(value)


class OAuth2(Renewed):
    """An access token from an OAuth 2 server."""

    type: Literal["oauth2"]
    """OAuth 2."""
    grant: Literal["client_credentials", "authorization_code", "refresh_token", "password"] = (
        "client_credentials"
    )
    """How the token is obtained. `authorization_code` needs one `rowcall login` in a browser."""
    token_url: str
    """The token endpoint. A relative URL joins `base_url`."""
    client_id: str
    """The client's id."""
    client_secret: str | None = _secret(None)
    """The client's secret. A public client has none."""
    scopes: Annotated[list[str], BeforeValidator(_scopes, json_schema_input_type=str | list[str])] = []
    """The scopes to ask for."""
    authorize_url: str | None = None
    """For `authorization_code`: the page at which the user agrees."""
    redirect_uri: str = "http://127.0.0.1:8765/callback"
    """For `authorization_code`: the address registered with the provider. Port 0 takes any free port."""
    authorize_params: dict[str, str] = {}
    """For `authorization_code`: more parameters of that page, such as `{access_type: offline}`."""
    refresh_token: str | None = _secret(None)
    """For `refresh_token`: the first refresh token. Those that replace it go to the secret store."""
    username: str | None = None
    """For `password`: the user name."""
    password: str | None = _secret(None)
    """For `password`: the password."""
    token_params: dict[str, str] = {}
    """More fields of the token call, such as `audience` or `resource`."""
    client_in: Literal["auto", "header", "body"] = "auto"
    """Where the client's id and secret go in the token call. `auto` tries a Basic header, then the body."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        needs = {
            "client_credentials": [],
            "authorization_code": ["authorize_url"],
            "refresh_token": ["refresh_token"],
            "password": ["username", "password"],
        }
        for grant, keys in needs.items():
            for key in keys:
                if grant == self.grant and not getattr(self, key):
                    raise ValueError(f"`grant: {grant}` needs `{key}`")
                if grant != self.grant and getattr(self, key):
                    raise ValueError(f"`{key}` goes with `grant: {grant}`")
        return self


class OAuth1(Model):
    """A signature on each call, by OAuth 1.0a."""

    type: Literal["oauth1"]
    """OAuth 1.0a."""
    consumer_key: str = _secret()
    """The application's key."""
    consumer_secret: str = _secret()
    """The application's secret."""
    token: str | None = _secret(None)
    """The user's access token, if the API needs one."""
    token_secret: str | None = _secret(None)
    """The secret of that token."""
    signature_method: Literal["HMAC-SHA1", "HMAC-SHA256", "HMAC-SHA512", "PLAINTEXT"] = "HMAC-SHA1"
    """How calls are signed."""
    realm: str | None = None
    """The realm, for the APIs that ask for one."""
    in_: Literal["header", "query"] = Field("header", alias="in")
    """Where the signature goes."""


class AwsSigV4(Model):
    """A signature on each call, by AWS Signature Version 4."""

    type: Literal["aws_sigv4"]
    """AWS Signature Version 4."""
    access_key: str | None = _secret(None)
    """The access key id. Default: `AWS_ACCESS_KEY_ID`."""
    secret_key: str | None = _secret(None)
    """The secret access key. Default: `AWS_SECRET_ACCESS_KEY`."""
    session_token: str | None = _secret(None)
    """The token of temporary credentials. Default: `AWS_SESSION_TOKEN`, if the keys are defaults too."""
    region: str = "${env:AWS_REGION}"
    """The region, such as `eu-west-1`. Default: `AWS_REGION`."""
    service: str
    """The service, such as `s3` or `execute-api`."""


TYPES: dict[str, type[Model]] = {
    get_args(model.__annotations__["type"])[0]: model
    for model in (Basic, Digest, Bearer, ApiKey, Login, OAuth2, OAuth1, AwsSigV4)
}


def _keys(model: type[Model]) -> set[str]:
    return {key for name, field in model.model_fields.items() for key in (name, field.alias or name)}


def _of_one_type(value: Any) -> Any:
    if isinstance(value, Model):
        return value
    kind = str(value.get("type")) if isinstance(value, dict) else None
    if kind not in TYPES:
        raise ValueError(f"expected `{{type: …}}` with one of {', '.join(TYPES)}")
    for key in value:
        if key not in _keys(TYPES[kind]) and any(key in _keys(other) for other in TYPES.values()):
            raise ValueError(f"`{key}` does not go with `type: {kind}`")
    return value


def _kind(value: Any) -> str:
    return f"<{value['type'] if isinstance(value, dict) else value.type}>"


Auth = Annotated[
    Annotated[Basic, Tag("<basic>")]
    | Annotated[Digest, Tag("<digest>")]
    | Annotated[Bearer, Tag("<bearer>")]
    | Annotated[ApiKey, Tag("<api_key>")]
    | Annotated[Login, Tag("<login>")]
    | Annotated[OAuth2, Tag("<oauth2>")]
    | Annotated[OAuth1, Tag("<oauth1>")]
    | Annotated[AwsSigV4, Tag("<aws_sigv4>")],
    Discriminator(_kind),
    BeforeValidator(_of_one_type),
]
