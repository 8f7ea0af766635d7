"""Manifests as people paste and save them."""

import pytest

from orchestrator_core.manifests.reader import ParseError, read_documents
from support.install import until, wait_for

NBSP = "\u00a0"
CLEAN = """\
apiVersion: orchestrator.dev/v2
kind: Workflow
metadata:
  name: default
  description: 中文
spec:
  steps:
    - id: a
      command: |
        echo one
        echo 二
    - id: b
      command: "echo a: b"
"""
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
DAMAGED = [
    (f"```yaml\n{CLEAN}```\n", 1, "Markdown code fence"),
    (f"~~~yaml\n{CLEAN}~~~\n", 1, "Markdown code fence"),
    (f"Here it is:\n\n```yaml\n{CLEAN}```\nEnjoy!", 3, "Markdown code fence"),
    (f"Here it is.\n\n```\n{CLEAN}```", 3, "Markdown code fence"),
    (f"{CLEAN}```\n", 14, "Markdown code fence"),
    ("  ```yaml\n  a: 1\n  ```\n", 1, "Markdown code fence"),
    (CLEAN.replace("  ", NBSP * 2), 4, "no-break space"),
    (CLEAN.replace("  ", NBSP + " "), 4, "no-break space"),
    (CLEAN.replace("  ", " " + NBSP), 4, "no-break space"),
    (CLEAN.replace(" ", NBSP), 1, "no-break space"),
    (CLEAN.replace("kind: ", f"kind:{NBSP}"), 2, "no-break space"),
    (CLEAN.replace("- id: a", f"-{NBSP}id: a"), 8, "no-break space"),
    (CLEAN.replace("        echo one", NBSP * 8 + "echo one"), 10, "no-break space"),
    (f"a:\n  b:\n   {NBSP}- x\n", 3, "no-break space"),
    (CLEAN.replace("  name", "\u3000name"), 4, "ideographic space"),
    (CLEAN.replace('"echo a: b"', "“echo a: b”"), 13, "typographic quotes"),
    (CLEAN.replace('"echo a: b"', "“echo hello”"), 13, "typographic quotes"),
    (CLEAN.replace('"echo a: b"', '"echo a: b”'), 13, "typographic quotes"),
    (CLEAN.replace("id: a", 'id: "a”'), 8, "typographic quotes"),
    (CLEAN.replace("default", "\u2018default\u2019"), 4, "typographic quotes"),
    ("{“kind”: “Agent”}", 1, "typographic quotes"),
    ("a:\n  capabilities: [“qa”, “fix”]", 2, "typographic quotes"),
    (CLEAN.replace("  name", "\tname"), 4, "tab"),
    (CLEAN.replace("  description", "\tdescription"), 5, "tab"),
    (CLEAN.replace("        echo 二", "\techo 二"), 11, "tab"),
    (CLEAN.replace("    - id: b", "  \t- id: b"), 12, "tab"),
]


@pytest.mark.parametrize("save", [str.encode, *SAVED.values()], ids=["plain", *SAVED])
@pytest.mark.parametrize(("text", "line", "cause"), DAMAGED, ids=range(len(DAMAGED)))
def test_damage_is_named_with_its_line(save, text, line, cause):
    with pytest.raises(ParseError, match=cause) as caught:
        read_documents(save(text))

    assert caught.value.line == line


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("prompt: |\n  ```sh\n  ls\n  ```\n", "```sh\nls\n```\n"),
        ("prompt: “Hello”", "“Hello”"),
        ("prompt:\n  \u3000\u3000正文", "\u3000\u3000正文"),
        (f"prompt: |\n  {NBSP}x", f"{NBSP}x"),
        (f"title: 10{NBSP}km", f"10{NBSP}km"),
        ("title: “重要”", "“重要”"),
        ("command: echo “hi”", "echo “hi”"),
        ("command: '“hi”'", "“hi”"),
    ],
)
def test_the_same_characters_in_a_users_text_stay_text(text, value):
    [(document, _)] = read_documents(text.encode())

    assert [*document.values()] == [value]


@pytest.mark.parametrize("before", ["prompt: |\n  ```\n  x\n  ```", "description: “a” or “b”"])
def test_they_are_not_blamed_for_another_mistake(before):
    with pytest.raises(ParseError, match="mapping values are not allowed"):
        read_documents(f"{before}\nb: c: d".encode())


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_the_command_line_reads_a_file_as_windows_saves_it(project, save):
    (project.path / "saved.yaml").write_bytes(save(CLEAN))

    assert project.cli("run", "-f", "saved.yaml").stdout == "one\n二\na: b\n"
    assert "unchanged" in project.cli("apply", "-f", "-", stdin=CLEAN).stdout


def test_the_command_line_names_the_file_the_line_and_the_remedy(project):
    (project.path / "pasted.yaml").write_text(CLEAN.replace("  ", NBSP * 2))

    done = project.cli("apply", "-f", "pasted.yaml")

    assert done.returncode == 1
    assert "(U+00A0) in this line is not a space to YAML (pasted.yaml:4). Replace" in done.stderr


def test_manifests_at_and_past_the_limits_leave_a_running_task_alone(project):
    project.workflow({"id": "a", "command": f"touch began; {until('go')}"})
    task = project.create()
    wait_for((project.path / "began").exists)
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(40))
    template = "apiVersion: orchestrator.dev/v2\nkind: StepTemplate\nmetadata: {name: t}\nspec:\n"
    largest = f"{template}  prompt: ".ljust(16 * 2**20, "x")

    def validate(text):
        return project.cli("manifest", "validate", "-f", "-", stdin=text)

    assert "1,000,000 nodes" in validate(bomb).stderr
    assert "64 levels" in validate("{a: " * 2**21).stderr
    assert "16 MiB" in validate(largest + "x").stderr
    assert validate(largest).stdout == "Manifest is valid\n"
    (project.path / "go").touch()
    assert project.wait(task)["status"] == "completed"
