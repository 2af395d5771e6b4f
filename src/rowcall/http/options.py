"""A connection's TLS and proxy settings, as libcurl options."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pycurl

from rowcall.errors import SettingError
from rowcall.flow.connection import Connection

_CA_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")


def curl_options(
    spec: Connection, home: str | None, folder: Path, expand: Callable[[str], str]
) -> dict[int, Any]:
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
    if spec.proxy:
        proxy = expand(spec.proxy)
        options |= {pycurl.PROXY: b"" if proxy == "none" else proxy.encode(), pycurl.NOPROXY: ""}
    if home and home.lower().startswith("https:"):
        # Wait to learn whether the first connection speaks HTTP/2, before opening more.
        options[pycurl.PIPEWAIT] = 1
    return options
