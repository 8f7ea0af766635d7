"""`{name}` placeholders, and the names that the engine keeps for itself."""

import re
from collections.abc import Mapping
from functools import lru_cache

PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z0-9_.-]+)\}")
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

ENGINE_OWNED = frozenset(
    {
        *("task_id", "task_item_id", "item_id", "cycle", "phase"),
        *("project_id", "project", "workspace_id", "workspace", "workflow_id", "workflow"),
        *("workspace_root", "source_tree", "ticket_dir", "rel_path", "qa_file_path"),
        *("prompt", "prompt_file", "item_worktree_path", "item_branch"),
        *("task_branch", "base_commit"),
    }
)
# The names for what the step before printed, each with its stream.
PREVIOUS_OUTPUT = {
    "prev_stdout": "stdout",
    "build_output": "stdout",
    "test_output": "stdout",
    "prev_stderr": "stderr",
}
# The engine provides these too, but a capture or `--set` may take their place.
OVERRIDABLE = frozenset(
    {"goal", "item_label", "ticket_paths", "build_errors", "test_failures", *PREVIOUS_OUTPUT}
)


# What builtins leave behind.
SET_BY_BUILTINS = frozenset(
    {
        *("self_test_passed", "self_test_exit_code", "self_test_errors"),
        *("self_restart_exit_code", "item_select_winner"),
    }
)


@lru_cache(maxsize=16_384)
def names_in(template: str) -> frozenset[str]:
    return frozenset(PLACEHOLDER.findall(template))


def render_text(template: str, variables: Mapping[str, str]) -> str:
    """Insert values verbatim, in one pass. Unknown names are left alone."""
    return PLACEHOLDER.sub(lambda match: variables.get(match[1], match[0]), template)
