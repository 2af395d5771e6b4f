import ssl

import pytest
import trustme

from tests.servers.oidc import oidc  # noqa: F401
from tests.servers.proxy import proxy  # noqa: F401
from tests.servers.s3 import bucket, no_cloud, s3_server  # noqa: F401


@pytest.fixture
def tls():
    """Writes ca.pem, and client.pem with its key. `tls()` gives a server's context."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("client.example").private_key_and_cert_chain_pem.write_to_path("client.pem")

    def context(clients=ssl.CERT_NONE, name="127.0.0.1"):
        made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(made)
        authority.configure_trust(made)
        made.verify_mode = clients
        return made

    return context
