"""A real PostgreSQL server on loopback. Debian: postgresql."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support import free_port, missing_server


@pytest.fixture(scope="session")
def postgres_server():
    """The server's address, without a user or a database."""
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    if not initdb:
        missing_server("PostgreSQL (Debian: postgresql)")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(folder, user)

        def run(*command):
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        control = (Path(initdb).with_name("pg_ctl"), "-D", "data", "-l", "log", "-w")
        run(initdb, "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync", "-D", "data")
        run(*control, "-o", f"-h 127.0.0.1 -p {port} -k '' -F -c timezone=Europe/Paris", "start")
        try:
            yield f"127.0.0.1:{port}"
        finally:
            run(*control, "-m", "immediate", "stop")


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    name = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(f"postgresql://postgres@{postgres_server}", autocommit=True) as link:
        link.execute(f"CREATE DATABASE {name}")
    return f"postgresql://postgres@{postgres_server}/{name}"
