import uuid

import pytest

from support.install import Install, Project
from support.sessions import set_flags


@pytest.fixture
def project(session_daemon, tmp_path):
    set_flags(session_daemon, session_control_enabled=True)
    return Project(session_daemon, f"p{uuid.uuid4().hex[:8]}", tmp_path / "work space 工作区")


@pytest.fixture(scope="session")
def session_daemon(tmp_path_factory):
    """With one slot, which the sessions that tests leave open must not take."""
    install = Install(tmp_path_factory.mktemp("sessions"))
    yield install.start("--uds-max-role=admin", "--slots=1")
    install.stop()
    assert "Traceback" not in install.log
