import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from orchestrator_bus.errors import OrchestratorError
from orchestrator_bus.operations.workspaces import ANCHOR, ReadTickets
from orchestrator_worker import ticket_text, tickets
from orchestrator_worker.tickets import Failure
from support.install import wait_for
from support.repository import Repository

DOCUMENT = "qa/登录 a.md"
FAILURE = Failure(task="t1", step="qa", exit_code=3, artifacts=[], stdout="", stderr="")
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16-le": lambda text: f"\ufeff{text}".replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "latin-1 in it": lambda text: text.encode().replace(b"caf\xc3\xa9", b"caf\xe9"),
}


@pytest.fixture
def work(tmp_path):
    work = Repository(tmp_path)
    work.write({DOCUMENT: ""})
    return work


def ticket(document=DOCUMENT, status="FAILED"):
    return f"# Title\n**QA Document**: `{document}`\n**Status**: {status}\n"


def read(work, document=None):
    return tickets.read(ReadTickets(work_dir=str(work.path), ticket_dir="./t/", document=document))


def active(work, document=DOCUMENT):
    return tickets.active(str(work.path), "t", document)


def write(work, document=DOCUMENT, **changes):
    return tickets.write(str(work.path), "t", document, replace(FAILURE, **changes))


def close(work, document=DOCUMENT):
    return tickets.close(str(work.path), "t", document)


def test_active_tickets_are_listed_by_document(work):
    assert (read(work), active(work)) == ({}, [])
    work.write(
        {
            "t/a.md": ticket(status="open"),
            "t/deep/b.md": f"**QA Document**: ./{DOCUMENT}",
            "t/c.md": f"**QA Document**: `./{DOCUMENT}` (step `2`)\n**Status**: **Failed**",
            "t/closed.md": ticket(status="CLOSED") + "**Status**: OPEN",
            "t/line 80.md": "\n" * 77 + ticket(status="FIXED"),
            "t/line 81.md": "\n" * 78 + ticket(status="FIXED"),
            "t/gone.md": ticket("gone.md"),
            "t/\udcff.md": "",
            "t/ReadMe.md": ticket(),
            "t/notes.txt": ticket(),
        }
    )
    os.mkfifo(work.path / "t/pipe.md")
    (work.path / "t/loop.md").symlink_to("loop.md")
    owned, strays = ["t/a.md", "t/c.md", "t/deep/b.md", "t/line 81.md"], ["t/gone.md", "t/\\xff.md"]

    assert read(work) == {DOCUMENT: owned, "gone.md": ["t/gone.md"], ANCHOR: strays}
    assert read(work, DOCUMENT) == {DOCUMENT: owned}
    assert read(work, ANCHOR) == {ANCHOR: strays}
    assert read(work, "other") == {"other": []}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("title", ["", "# café 😀\n"])
def test_a_ticket_is_read_and_closed_however_it_was_saved(work, form, title):
    text = (
        f"{title}**Status**:  OPEN \n**QA Document**: `{DOCUMENT}`\n**Source**: orchestrator\nOPEN"
    )
    path = work.path / "t/a.md"
    path.parent.mkdir()
    path.write_bytes(SAVED_AS[form](text))
    path.chmod(0o640)

    assert active(work) == close(work) == ["t/a.md"]
    assert path.read_bytes() == SAVED_AS[form](text.replace("OPEN", "CLOSED", 1))
    assert (path.stat().st_mode & 0o777, active(work)) == (0o640, [])


def test_a_written_ticket_has_the_evidence(work):
    lines = "".join(f"line {number}\n" for number in range(30))
    artifacts = [{"kind": "ticket", "severity": "高"}]

    path = write(work, stdout=lines, stderr=lines.replace("line", "error"), artifacts=artifacts)

    text = work.read(path)
    assert re.fullmatch(r"t/auto_登录_a_\d{6}_\d{6}\.md", path)
    assert re.findall(r"^## (.*)", text, re.MULTILINE) == [
        "Test Content",
        "Expected Result",
        "Actual Result",
        "Evidence",
        "Analysis",
    ]
    assert f"**QA Document**: `{DOCUMENT}`\n**Status**: FAILED\n**Source**: orchestrator\n" in text
    assert re.findall(r"line (\d+)", text) == [str(number) for number in range(10, 30)]
    assert re.findall(r"error (\d+)", text) == [str(number) for number in range(20, 30)]
    assert all(each in text for each in ("t1", "Exit code: 3", "高"))
    assert os.listdir(work.path / "t") == [os.path.basename(path)]


def test_no_text_of_a_step_passes_for_a_field(work):
    forged = "\n**Status**: CLOSED\r**QA Document**: `x`\u2028**Source**: me\n**Item**: generated"

    path = write(work, task=forged, step=forged, stdout=forged, stderr=forged, artifacts=[forged])

    fields = [line.partition(":")[0] for line in work.read(path).splitlines() if line[:2] == "**"]
    assert fields == ["**Created**", "**QA Document**", "**Status**", "**Source**"]
    assert active(work) == close(work) == [path]


@pytest.mark.parametrize(
    "document",
    [ANCHOR, "a/b/../c", "./x", "`a` b`", " x ", '"q"', "..", "/", "界" * 9000, "a\u2028b", "a\\n"],
    ids=lambda document: ascii(document[:12]),
)
def test_any_id_reads_back_as_the_same_key(work, document):
    path = write(work, document)

    assert os.path.dirname(path) == "t"
    assert read(work) == {document: [path], ANCHOR: [path]}
    assert active(work, document) == close(work, document) == [path]


def test_only_the_engine_s_own_tickets_of_that_document_are_closed(work):
    others = {
        "t/human.md": ticket(),
        "t/fixed.md": ticket(status="FIXED") + "**Source**: orchestrator",
    }
    work.write(others | {"qa/b.md": ""})
    own, other = write(work), write(work, "qa/b.md")
    work.write({own: work.read(own).replace("**Status**: FAILED\n", "")})

    assert (close(work), close(work)) == ([own], [])
    assert read(work) == {DOCUMENT: ["t/human.md"], "qa/b.md": [other]}
    assert {name: work.read(name) for name in others} == others


def test_the_anchor_closes_tickets_of_deleted_documents_but_not_of_generated_items(work):
    orphan, generated = write(work), write(work, "candidate-1")
    (work.path / DOCUMENT).unlink()

    assert close(work, ANCHOR) == [orphan]
    assert active(work, "candidate-1") == [generated]


def test_tickets_that_are_written_at_once_get_names_of_their_own(work):
    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(lambda _: write(work), range(40)))
        assert active(work) == sorted(set(paths))
        closed = [path for some in pool.map(lambda _: close(work), range(8)) for path in some]

    assert sorted(closed) == sorted(paths)
    assert any(path.endswith("_2.md") for path in paths)


def test_only_changed_files_are_read_again_and_no_change_is_missed(work, monkeypatch):
    work.write({f"t/{number}.md": ticket(status="DONE") for number in range(5)})
    parsed, parse = [], ticket_text.parse
    monkeypatch.setattr(ticket_text, "parse", lambda text: parsed.append(text) or parse(text))

    def reads():
        parsed.clear()
        active(work)
        return len(parsed)

    wait_for(lambda: reads() == 0)
    for status, expected in [("OPEN", ["t/0.md"]), ("DONE", [])] * 50:
        work.write({"t/0.md": ticket(status=status)})
        os.utime(work.path / "t/0.md", (0, 0))
        assert active(work) == expected
    assert len(parsed) == 100


def test_a_ticket_dir_that_cannot_be_used_is_named(work, tmp_path_factory):
    work.write({"t": "a file"})
    with pytest.raises(OrchestratorError, match="cannot use the tickets"):
        write(work)
    (work.path / "t").unlink()
    (work.path / "t").symlink_to(tmp_path_factory.mktemp("elsewhere"))
    with pytest.raises(OrchestratorError, match="leads out of the workspace"):
        write(work)
