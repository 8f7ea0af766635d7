"""How many tests passed and failed, by the summary of a well-known test runner."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_COUNT = re.compile(r"\b(\d{1,9}) (pass|fail|error)")
# The lines of pytest, cargo, Jest or Vitest, and Mocha that count in words.
_IN_WORDS = re.compile(
    r"=* ?\d+ (?:passed|failed|errors?|skipped|deselected)\b.* in [\d.]+s.*"
    r"|test result: .*|Tests:? +\d+ .*|\d+ (?:passing \(.*\)|failing)"
)
_NODE = re.compile(r"[#\u2139] (pass|fail) (\d{1,9})")
_UNITTEST = re.compile(r"Ran (\d{1,9}) tests? in \S+")
_UNITTEST_END = re.compile(r"(?:OK|FAILED) \((\w[\w =,]*)\)")
_GO_TEST = re.compile(r"--- (PASS|FAIL): ")
_LONGEST_LINE = 300


def count(output: str) -> tuple[int | None, int | None]:
    """Summaries add up, as a command may run several suites. None if there is none."""
    passed: list[int] = []
    failed: list[int] = []
    go_is_quiet = False
    for line in _COLOUR.sub("", output).split("\n"):
        line = line[:_LONGEST_LINE].strip()
        if _IN_WORDS.fullmatch(line):
            counts = [(int(number), word) for number, word in _COUNT.findall(line)]
            passed.append(sum(number for number, word in counts if word == "pass"))
            failed.append(sum(number for number, word in counts if word != "pass"))
        elif found := _NODE.fullmatch(line):
            (passed if found[1] == "pass" else failed).append(int(found[2]))
        elif found := _UNITTEST.fullmatch(line):
            passed.append(int(found[1]))
            failed.append(0)
        elif passed and (found := _UNITTEST_END.fullmatch(line)):
            for name, number in re.findall(r"(\w[\w ]*)=(\d{1,9})", found[1]):
                passed[-1] = max(passed[-1] - int(number), 0)
                failed.append(0 if name in ("skipped", "expected failures") else int(number))
        elif found := _GO_TEST.match(line):
            passed.append(found[1] == "PASS")
            failed.append(found[1] == "FAIL")
            go_is_quiet = "=== RUN" not in output[:4096]  # It names passes only with -v.
    return sum(passed) if passed and not go_is_quiet else None, sum(failed) if failed else None
