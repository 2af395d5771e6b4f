"""A connection's TLS and proxy settings, as libcurl options."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pycurl

from rowcall.errors import SettingError
from rowcall.flow.connection import Connection
from rowcall.request.placeholders import Constants
from rowcall.request.urls import origin_of

_CA_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_PROXY_PASSWORD = re.compile(r":([^:/]+)@")


OWN_ORIGIN_ONLY = (pycurl.SSLCERT, pycurl.SSLKEY, pycurl.KEYPASSWD, pycurl.PIPEWAIT)
"""A client certificate is a credential too."""


def uses_proxy(options: dict[int, Any], url: str) -> bool:
    if pycurl.PROXY in options:
        return bool(options[pycurl.PROXY])
    from urllib.request import getproxies_environment, proxy_bypass

    scheme, host, _ = origin_of(url)
    return bool(getproxies_environment().keys() & {scheme, "all"}) and not proxy_bypass(host)


def curl_flags(spec: Connection, folder: Path, constants: Constants, *, trusted: bool) -> list[str]:
    """The same settings for the curl command. They have yet to be masked."""
    options = curl_options(spec, None, folder, constants)
    flags = ["--compressed", *([] if spec.tls.verify else ["--insecure"])]
    files = [("--cert", pycurl.SSLCERT), ("--key", pycurl.SSLKEY)] if trusted else []
    for flag, option in [
        *([("--cacert", pycurl.CAINFO)] if spec.tls.ca else []),
        *files,
        ("--proxy", pycurl.PROXY),
    ]:
        flags += (
            [flag, os.fsdecode(options[option])]
            if options.get(option) or (spec.proxy and option in options)
            else []
        )
    return flags


def curl_options(spec: Connection, home: str | None, folder: Path, constants: Constants) -> dict[int, Any]:
    expand = constants.expand
    options: dict[int, Any] = {}

    def file(key: str) -> bytes:
        path = folder / Path(expand(getattr(spec.tls, key))).expanduser()
        if not path.is_file():
            raise SettingError(f"there is no file {path}", "tls", key)
        return os.fsencode(path)

    if not spec.tls.verify:
        options |= {pycurl.SSL_VERIFYPEER: 0, pycurl.SSL_VERIFYHOST: 0}
    if spec.tls.ca:
        options[pycurl.CAINFO] = file("ca")
    else:
        import certifi

        named = next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)
        options[pycurl.CAINFO] = os.fsencode(named or certifi.where())
    options[pycurl.PROXY_CAINFO] = options[pycurl.CAINFO]
    if spec.tls.cert:
        options[pycurl.SSLCERT] = file("cert")
    if spec.tls.key:
        options[pycurl.SSLKEY] = file("key")
    # Given no password, OpenSSL would ask for one on the terminal, at each connection.
    if spec.tls.cert:
        options[pycurl.KEYPASSWD] = constants.secrets.add(expand(spec.tls.password or "")).encode()
    for variable in _PROXY_VARIABLES:
        if password := _PROXY_PASSWORD.search(
            os.environ.get(variable) or os.environ.get(variable.upper(), "")
        ):
            constants.secrets.add(unquote(password[1]), configured=False)
    if spec.proxy:
        proxy = constants.expand_url(spec.proxy)
        options |= {pycurl.PROXY: b"" if proxy == "none" else proxy.encode(), pycurl.NOPROXY: ""}
    elif not any(name.lower() in _PROXY_VARIABLES for name in os.environ):
        options[pycurl.PROXY] = b""  # Or libcurl would search the environment at each call.
    if home and home.lower().startswith("https:"):
        # Wait to learn whether the first connection speaks HTTP/2, before opening more.
        options[pycurl.PIPEWAIT] = 1
    return options
