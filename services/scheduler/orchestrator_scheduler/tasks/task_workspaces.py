"""What a workspace of kind `task` asks of a new task, and the directory that it gives it."""

import os
import uuid
from dataclasses import replace

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.sandbox import TaskHome
from orchestrator_scheduler.engine.plan import Plan
from orchestrator_scheduler.resources.file_sharing import FileSharing


def settle_in(plan: Plan, sharing: FileSharing) -> Plan:
    _check_workflow(plan)
    given = plan.workspace.work_dir
    work_dir = given or str(sharing.private_root / uuid.uuid4().hex)
    writable = [sharing.require_shareable(f"work_dir {given}", given)] if given else []
    for name, profile in plan.sandboxes.items():
        for path in (*profile.writable_paths, *profile.readable_paths):
            whole = os.path.normpath(os.path.join(work_dir, os.path.expanduser(path)))
            if "$" in path or not f"{whole}/".startswith(f"{work_dir}/"):
                what = f"the path {path} of profile '{name}'"
                real = sharing.require_shareable(what, path if "$" in path else whole)
                writable += [real] * (path in profile.writable_paths)
    sharing.require_trusted_skills(writable)
    workspace = plan.workspace.model_copy(update={"work_dir": work_dir})
    return replace(
        plan, workspace=workspace, home=TaskHome(not given, sharing.roots, sharing.skills)
    )


def _check_workflow(plan: Plan) -> None:
    if plan.target_files:
        raise OrchestratorError(
            Code.TASK_WORKSPACE_TARGET_FILES_FORBIDDEN,
            "a task in a workspace of kind `task` has one item, its goal",
            "Leave out --target-file.",
        )
    if plan.workflow.safety.takes_checkpoints or plan.isolates_items:
        raise OrchestratorError(
            Code.TASK_WORKSPACE_GIT_CHECKPOINT_FORBIDDEN,
            "the workflow uses checkpoints or git_worktree, which need a repository",
            "Remove that, or use a workspace of kind `code_repo`.",
        )
    for step in plan.steps:
        profile = plan.sandbox_of(step)
        if step.starts_process and not (profile and profile.fs_mode != "inherit"):
            raise OrchestratorError(
                Code.TASK_WORKSPACE_SANDBOX_REQUIRED,
                f"step '{step.id}' is not confined, as it must be in a workspace of kind `task`",
                "Give it a profile with `mode: sandbox` and an fs_mode other than `inherit`.",
            )
    if plan.has_extras or any(each.effective_command for each in plan.workflow.safety.invariants):
        raise OrchestratorError(
            Code.TASK_WORKSPACE_SANDBOX_REQUIRED,
            "dynamic steps, adaptive plans and the commands of invariants run on the host",
            "Write them as steps with a profile, or use a workspace of kind `code_repo`.",
        )
