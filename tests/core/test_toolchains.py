import pytest

from orchestrator_core.toolchains import detect
from support.repository import Repository

PYTEST, PROJECT = "python3 -m pytest -q", "[project]\nname = 'a'\n"
NODE = '{"scripts": {"test": "jest"}}'


def found(directory, files, only=None):
    Repository(directory).write(files)
    return detect(directory, only)


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"Makefile": "all test: build\r\n", "go.mod": ""}, "make test"),
        (
            {"Makefile": ".PHONY: test\ntest := 1\nunit-test:\n\techo test: x", "go.mod": ""},
            "go test ./...",
        ),
        ({"package.json": NODE, "pytest.ini": ""}, PYTEST),
        ({"package.json": NODE, "pyproject.toml": "[tool.ruff]"}, "npm test"),
        ({"package.json": "\ufeff" + NODE, "yarn.lock": ""}, "yarn test"),
        ({"package.json": NODE[:-1] + ', "packageManager": "pnpm@9"}'}, "pnpm test"),
        ({"package.json": NODE.replace("jest", "echo no test specified")}, None),
        ({"package.json": "[1]", "tests/test_a.py": ""}, PYTEST),
        ({"pyproject.toml": "[broken \udcff"}, PYTEST),
        ({"requirements.txt": "", "Cargo.toml": ""}, "cargo test"),
        ({"requirements.txt": "", "src/a/b.py": ""}, f"PYTHONPATH=src {PYTEST}"),
        ({"setup.py": "", "src/a/b.py": ""}, PYTEST),
        ({"README.md": ""}, None),
    ],
)
def test_the_first_test_command_that_applies(tmp_path, files, command):
    assert found(tmp_path, files).test == command


@pytest.mark.parametrize(
    ("files", "installs"),
    [
        ({"pyproject.toml": PROJECT}, ["-e . pytest"]),
        (
            {"pyproject.toml": PROJECT + "optional-dependencies = {dev = [], tests = []}"},
            ["-e '.[tests]' pytest"],
        ),
        (
            {"pyproject.toml": PROJECT + "[dependency-groups]\ndev = []\ndocs = []"},
            ["'pip>=25.1'", "-e . --group dev pytest"],
        ),
        ({"setup.py": "setup(extras_require={'test': []})"}, ["-e '.[test]' pytest"]),
        ({"setup.cfg": "[options]\n[options.extras_require]\ndev =\n a"}, ["-e '.[dev]' pytest"]),
        (
            {"requirements.txt": "", "requirements-dev.txt": "", "requirements/test.txt": ""},
            ["-r requirements.txt -r requirements/test.txt", "pytest"],
        ),
    ],
)
def test_what_pip_installs(tmp_path, files, installs):
    first, *rest = found(tmp_path, files).setup

    assert first == "python3 -m venv .venv"
    assert [each.partition("version-check ")[2] for each in rest] == installs


def test_uv_copies_from_its_cache(tmp_path):
    files = {"pyproject.toml": PROJECT + "[dependency-groups]\ntest = []", "uv.lock": ""}

    assert found(tmp_path, files).setup[0] == "uv sync --quiet --link-mode copy --group test"


def test_make_gets_each_language_set_up(tmp_path):
    toolchain = found(tmp_path, {"Makefile": "test:", "go.mod": "", "package.json": "{}"})

    assert toolchain[:3] == ("make test", ("go mod download", "npm install"), ("~/go/pkg/mod",))


def test_only_the_files_that_count(tmp_path):
    files = {"package.json": NODE, "package-lock.json": ""}

    assert found(tmp_path, files).setup == ("npm ci",)
    assert found(tmp_path, files, {"package.json"}).setup == ("npm install",)
