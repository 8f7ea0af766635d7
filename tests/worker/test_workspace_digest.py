import os

import pytest

from orchestrator_bus import OrchestratorError
from orchestrator_worker import workspace_digest
from orchestrator_worker.workspace_digest import digest
from support.repository import Repository


@pytest.fixture(params=["git", "plain"])
def workspace(request, tmp_path):
    workspace = Repository(tmp_path)
    workspace.write({"a": "1", "in/b": "2", ".gitignore": "ignored\n"})
    if request.param == "git":
        Repository.create(tmp_path).commit()
    return workspace


def test_every_change_of_a_file_gives_another_digest(workspace):
    path, seen = workspace.path, []
    for change in (
        lambda: None,
        lambda: workspace.write({"a": "11"}),
        lambda: workspace.write({"a": "111"}),
        lambda: workspace.write({os.fsdecode(b"in/new \xff"): ""}),
        lambda: (path / "in/b").unlink(),
        lambda: (path / "loop").symlink_to(path),
    ):
        change()
        seen.append(digest(str(path), []))
        assert digest(str(path), []) == seen[-1]

    assert len(set(seen)) == len(seen)


def test_spared_directories_do_not_count(workspace):
    spared = ["made/artifacts", str(workspace.path / "data"), "/elsewhere"]
    before = digest(str(workspace.path), spared)
    workspace.write({"made/artifacts/x": "1", "data/db/y": "2"})

    assert digest(str(workspace.path), spared) == before


def test_in_a_repository_a_commit_counts_and_an_ignored_file_does_not(tmp_path):
    repository = Repository.create(tmp_path, {".gitignore": "ignored\n"})
    before = digest(str(tmp_path), [])
    repository.write({"ignored": "1"})
    assert digest(str(tmp_path), []) == before

    repository.commit()
    assert digest(str(tmp_path), []) != before


def test_elsewhere_only_the_first_files_count(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace_digest, "MOST_FILES", 2)
    Repository(tmp_path).write({"a/1": "", "b": "", "c": ""})
    before = digest(str(tmp_path), [])
    (tmp_path / "c").write_text("more")
    assert digest(str(tmp_path), []) == before

    os.utime(tmp_path / "b", (1, 1))
    assert digest(str(tmp_path), []) != before


def test_a_workspace_that_is_gone_has_none(tmp_path):
    with pytest.raises(OrchestratorError, match="is not a directory"):
        digest(str(tmp_path / "gone"), [])
