import os

import pytest

from orchestrator_bus import envelope
from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.workspaces import DigestFiles
from orchestrator_worker import protected
from support.repository import Repository

NAMES = ["a.lock", "app/[id]/p", "app/i/p", "src/b.lock", "src/deep/c", "srcs/d", "新 x\n"]


@pytest.fixture
def work(tmp_path):
    work = Repository(tmp_path / "work")
    work.write(dict.fromkeys([*NAMES, ".git/x.lock", "src/.git/x", "docs/ticket/t.lock"], "text"))
    return work


def digest(work, *patterns):
    request = DigestFiles(work_dir=str(work.path), patterns=[*patterns], spared=["./docs/ticket/"])
    return protected.digest(request)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*", NAMES),
        (".", NAMES),
        ("*.lock", ["a.lock", "src/b.lock"]),
        ("**/*.lock", ["a.lock", "src/b.lock"]),
        ("src/**/b.lock", ["src/b.lock"]),
        ("src", ["src/b.lock", "src/deep/c"]),
        ("./src/", ["src/b.lock", "src/deep/c"]),
        ("/a.lock", ["a.lock"]),
        ("*/deep", ["src/deep/c"]),
        ("s[q-s]?/deep/*", ["src/deep/c"]),
        ("app/[id]/p", ["app/[id]/p", "app/i/p"]),
        ("新*", ["新 x\n"]),
        ("missing/*", []),
    ],
)
def test_what_a_pattern_covers(work, pattern, names):
    assert list(digest(work, pattern)) == names


def test_only_directories_that_may_hold_a_match_are_read(work, monkeypatch):
    read, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: read.append(path) or scandir(path))

    digest(work, "a.lock", "s?c/deep/*", "docs/*")

    assert {os.path.relpath(each, work.path) for each in read} == {".", "src", "src/deep", "docs"}


def test_content_and_the_executable_bit_count_and_time_does_not(work):
    first = digest(work, "a.lock")
    work.write({"a.lock": "text"})
    assert digest(work, "a.lock") == first
    work.write({"a.lock": "next"})
    second = digest(work, "a.lock")
    (work.path / "a.lock").chmod(0o755)

    assert first != second != digest(work, "a.lock")


def test_a_link_counts_by_its_text_and_by_what_it_points_to(work):
    link, seen = work.path / "link", []
    for target in ("a.lock", "./a.lock", "nowhere", "link", "src", "a.lock"):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        seen.append(digest(work, "link")["link"])
    work.write({"a.lock": "next"})
    seen.append(digest(work, "link")["link"])

    assert seen[0] == seen[5]
    assert len(set(seen)) == 6


def test_a_link_to_a_directory_is_followed_but_not_for_ever(work, tmp_path):
    Repository(tmp_path).write({"shared/app.yml": "x"})
    (work.path / "config").symlink_to("../shared")
    (work.path / "srcs/more").symlink_to("../src/deep")
    (work.path / "src/deep/loop").symlink_to(".")

    assert list(digest(work, "config/app.yml")) == ["config/app.yml"]
    assert list(digest(work, "config")) == ["config", "config/app.yml"]
    assert list(digest(work, "*.yml")) == []
    assert list(digest(work, "srcs")) == ["srcs/d", "srcs/more", "srcs/more/c", "srcs/more/loop"]


def test_a_fifo_is_not_read(work):
    os.mkfifo(work.path / "pipe")
    (work.path / "pipe link").symlink_to("pipe")

    assert list(digest(work, "pipe*")) == ["pipe", "pipe link"]


@pytest.mark.parametrize("name", ["odd\udcff", "odd\\xff"])
def test_names_that_are_not_utf_8_cross_the_bus_and_hide_no_change(work, name):
    work.write({"odd\udcff": "1", "odd\\xff": "2"})
    before = envelope.unpack(envelope.pack(digest(work, "odd*")))
    work.write({name: "3"})

    assert list(before) == ["odd\\xff"]
    assert digest(work, "odd*") != before


def test_a_pattern_or_workspace_that_could_never_match_is_refused(work):
    with pytest.raises(OrchestratorError, match="leads out of the workspace"):
        digest(work, "../x")
    with pytest.raises(OrchestratorError, match="is not a directory"):
        digest(Repository(work.path / "gone"), "*")
