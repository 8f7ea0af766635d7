set -euo pipefail
# Leave the worktree and its programs, where the agent could have planted something.
PATH=$ORCHESTRATOR_HOST_PATH; cd /
cd "$(git -C {workspace_root} rev-parse --path-format=absolute --git-common-dir)"
fail() { echo "$1"; exit 1; }
