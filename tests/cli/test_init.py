"""What `init --template` writes and says. tests/workflows/test_templates.py runs the results."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from orchestrator_cli.templates import GOALS
from orchestrator_cli.templates.starter import Starter
from support.agents import PROVIDERS, install_programs
from support.repository import Repository

GO = {"go.mod": "module shop"}
FIX_TESTS = "init", "--template", "fix-tests", "--agent", "claude"


def written(root):
    text = (root / "orchestrator.yaml").read_text()
    return {each["kind"]: each for each in yaml.safe_load_all(text)}


@pytest.mark.parametrize("agent", PROVIDERS)
@pytest.mark.parametrize("template", GOALS)
def test_each_is_valid_with_each_agent_and_with_its_allowlist(daemon, tmp_path, template, agent):
    root = Repository.create(tmp_path / "shop", GO).path
    Starter(root, template, agent, None).write()
    text = (root / "orchestrator.yaml").read_text()

    done = daemon.cli(
        "apply", "--dry-run", "-f", "-", stdin=re.sub("# (?=network_)", "", text), cwd=root
    )

    assert (done.returncode, done.stderr) == (0, "")
    assert not re.search(r"__[A-Z]|# include", text)
    assert ("max_cost_usd" in text) == ("Bash" in text) == (agent == "claude")


@pytest.mark.parametrize(
    ("name", "project"),
    [
        ("My Café: #1 'x' $y", "My-Cafe-1-x-y"),
        (".dotfiles", "dotfiles"),
        ("_system", "system"),
        ("1e3", "1e3"),
        ("null", "null"),
        ("工作区", r"project-\w{6}"),
        ("a\udcff\n", r"a-\w{6}"),
    ],
)
def test_any_directory_name_gives_a_project(install, name, project):
    root = Repository.create(install.home / name, GO).path

    install.ok(*FIX_TESTS, root)

    [found] = {each["metadata"]["project"] for each in written(root).values()}
    assert re.fullmatch(project, found)
    assert not install.data.path.exists()


def test_the_next_command_goes_to_the_directory_first(install):
    root = Repository.create(install.home / "repo", {"a b/go.mod": ""}).path / "a b"

    said = install.ok(*FIX_TESTS, "repo/a b")

    assert said.endswith(f"Next: cd '{root}' && orchestrator run -f orchestrator.yaml\n")


def test_it_never_overwrites(install):
    root = Repository.create(install.home / "shop", GO).path
    (root / "orchestrator.yaml").symlink_to("elsewhere")

    assert "exists already" in install.fails(*FIX_TESTS, root)
    assert not (root / "elsewhere").exists()


def test_each_refusal_says_what_to_do(install):
    root = install.home / "shop"
    root.mkdir()
    assert "git init" in install.fails(*FIX_TESTS, root)
    repository = Repository.create(root)
    assert "git commit" in install.fails(*FIX_TESTS, root)
    repository.commit({"README": ""})
    repository.write(GO)
    assert "--test" in install.fails(*FIX_TESTS, root)
    assert install.cli("init", "--agent", "claude").returncode == 2
    assert not (root / "orchestrator.yaml").exists()

    command = "./t 'a: b' # __AGENT__ \\"
    [note] = install.json(*FIX_TESTS, root, "--test", command)["notes"][-1:]

    assert "uncommitted" in note
    assert written(root)["Workspace"]["spec"]["test_targets"] == {"all": command}


def test_the_agent_is_the_first_on_path(install):
    root = Repository.create(install.home / "shop", GO).path
    programs = install.home / "programs"
    programs.mkdir()
    for each in (shutil.which("git"), Path(sys.executable).with_name("orchestrator")):
        (programs / Path(each).name).symlink_to(each)
    install.env["PATH"] = str(programs)
    assert "--agent" in install.fails(*FIX_TESTS[:3], root)
    (install_programs(programs) / "claude").unlink()

    result = install.json(*FIX_TESTS[:3], root)

    assert result["agent"] == "codex"
    assert [note.split()[0] for note in result["notes"]] == ["bwrap", "go"]


@pytest.mark.parametrize(
    ("template", "committed", "local", "copied"),
    [
        ("fix-tests", {}, {".env": "A=1"}, [".env"]),
        ("fix-tests", {".env": "A=1"}, {}, None),
        ("fix-tests", {}, {".env/pyvenv.cfg": ""}, None),
        ("issue-to-pr", {}, {".env": "A=1"}, None),
    ],
)
def test_dotenv_is_copied_only_where_that_is_right(tmp_path, template, committed, local, copied):
    Repository.create(tmp_path, GO | committed).write(local)

    Starter(tmp_path, template, "claude", None).write()

    assert written(tmp_path)["Workspace"]["spec"].get("copy_files") == copied
