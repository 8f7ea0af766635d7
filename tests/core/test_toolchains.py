import pytest
from orchestrator_worker.self_test import detect_test_command


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"Makefile": "all test: build\r\n", "go.mod": ""}, "make test"),
        (
            {"Makefile": ".PHONY: test\ntest := 1\nunit-test:\n\techo test: x", "go.mod": ""},
            "go test ./...",
        ),
        ({"package.json": "", "pytest.ini": ""}, "python3 -m pytest -q"),
        ({"README.md": ""}, None),
    ],
)
def test_the_first_that_applies(tmp_path, files, command):
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert detect_test_command(tmp_path) == command
