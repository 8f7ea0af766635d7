#
#   __RUN__
#
# Run that in this directory. Each run works on a new branch, in a git worktree of its own, and
# begins at your last commit. `--dry-run` shows what would happen. This file is yours to edit.
apiVersion: orchestrator.dev/v2
kind: Workspace
metadata: {name: default, project: __PROJECT__}
spec:
  work_dir: .
  isolation: git_worktree
  # Each Markdown file here is checked by itself.
  qa_targets: __QA_TARGETS__
  # A check that finds defects leaves a ticket here, and the next clean one closes it.
  ticket_dir: __TICKET_DIR__
  # Runs once in each new worktree.
  setup: __SETUP__
  # Brought into each worktree. The agent can read it, but it is never committed, and its values
  # are masked in logs.
  copy_files: __COPY_FILES__
  # Anyone may have written the issue, and could talk the agent into giving a secret away. If the
  # tests need this file, and it holds nothing of worth:
  # copy_files: __WITHHELD_FILES__
  # What the agent's run_tests tool runs. The Workflow below has the same command.
  test_targets:
    all: __TEST__
---
# The agent and the tests can write only in the worktree. Your checkout and your home directory are
# hidden from them, but for the agent's own login and settings.
apiVersion: orchestrator.dev/v2
kind: ExecutionProfile
metadata: {name: sandbox, project: __PROJECT__}
spec:
  mode: sandbox
  fs_mode: workspace_rw_scoped
  writable_paths: [.]
  # What `setup` downloads, for the tests to read.
  readable_paths: __CACHES__
  # include network
---
apiVersion: orchestrator.dev/v2
kind: Agent
metadata: {name: coder, project: __PROJECT__}
spec:
  capabilities: [plan, implement, review, qa, fix]
  driver:
    provider: __AGENT__  # With the login that you already have.
    options:
      # model: NAME
      allowedTools: __TOOLS__
