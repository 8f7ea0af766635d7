import pytest

from support.sandboxes import require_bubblewrap


@pytest.fixture(autouse=True)
def bubblewrap():
    require_bubblewrap()
