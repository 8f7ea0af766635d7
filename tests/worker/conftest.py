import pytest

from support.repository import NO_SETTINGS, Repository


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A repository with one commit, on a machine where git knows no identity."""
    for name, value in NO_SETTINGS.items():
        monkeypatch.setenv(name, value)
    files = {"a": "a\n", "b": "b\n", "src/c": "c\n", ".gitignore": "*.log\n"}
    return Repository.create(tmp_path / "my repo 库", files)
