import pytest

from support.history import History


@pytest.fixture
def history(install, database_url):
    """A daemon of this test's own, not yet started, on each kind of database."""
    history = History(install, database_url)
    yield history
    history.engine.dispose()
    assert "Traceback" not in install.log
