"""A PostgreSQL server that the suite starts for itself, on loopback."""

import glob
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest


def require(found, what):
    """A missing program skips a test for users, and fails it in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


class Postgres:
    def __init__(self):
        installed = shutil.which("initdb") or max(
            glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=""
        )
        self.bin = Path(require(installed, "PostgreSQL")).resolve().parent
        self.home = Path(tempfile.mkdtemp(prefix="postgres-"))
        self.user = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.home, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def remove(self):
        self.stop()
        shutil.rmtree(self.home)

    def new_database(self):
        name = f"t{uuid.uuid4().hex}"
        server = f"postgresql://test@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *args):
        argv = [self.bin / program, *args]
        subprocess.run(argv, cwd=self.home, check=True, stdout=subprocess.DEVNULL, **self.user)
