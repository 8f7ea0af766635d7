import signal
import uuid

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support.install import Install, Project  # noqa: E402
from support.postgres import Postgres  # noqa: E402

# A shell ignores Ctrl-C in a background job, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """A daemon that many tests share, each in a project of its own."""
    install = Install(tmp_path_factory.mktemp("daemon"))
    yield install.start("--slots=32")
    install.stop()
    assert "Traceback" not in install.log


@pytest.fixture
def project(daemon, tmp_path):
    return Project(daemon, f"p{uuid.uuid4().hex[:8]}", tmp_path / "work space 工作区")


@pytest.fixture
def install(tmp_path):
    """An install that one test has to itself. Nothing is started yet."""
    install = Install(tmp_path)
    yield install
    install.stop()


@pytest.fixture
def own_project(install, tmp_path):
    """Starts this test's own daemon with the given flags, and returns a project on it."""
    return lambda *flags: Project(install.start(*flags), "default", tmp_path / "work")


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    return (
        request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    )


@pytest.fixture
def database_flags(database_url):
    return [f"--database-url={database_url}"] if database_url else []
