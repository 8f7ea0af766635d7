"""A definition's hooks, and the plugin policy that lets them run."""

import asyncio
import json
from pathlib import Path
from typing import Literal, NamedTuple

import structlog

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.operations.run_command import RunCommand
from orchestrator_core.manifests.custom import CustomResource, CustomResourceDefinition
from orchestrator_core.manifests.documents import Definitions
from orchestrator_core.manifests.plugins import PluginPolicy
from orchestrator_core.manifests.report import Report
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_core.runtime.call import Call
from orchestrator_scheduler.resources.catalog import Resource
from orchestrator_scheduler.resources.settings_files import read_settings
from orchestrator_scheduler.scheduler import Scheduler

Action = Literal["create", "update", "delete"]

log = structlog.get_logger()


class _Hook(NamedTuple):
    label: str
    project: str  # Whose runner settings it has.
    command: str
    inputs: dict[str, str]


async def check_commands(
    scheduler: Scheduler, report: Report, definition: CustomResourceDefinition
) -> None:
    file = scheduler.settings.data_dir.plugin_policy
    for path, command, plugin in definition.commands():
        code, at = Code.PLUGIN_POLICY_DENIED, ("spec", *path)
        try:
            policy = await asyncio.to_thread(_read_policy, file)
        except OrchestratorError as error:
            report.error(code, at, f"is denied: {error.message}", error.remedy)
            continue
        if command and (objection := policy.objection(command, plugin)):
            remedy = f"Change the command, or {file}."
            if policy.mode == "audit":
                report.warning(code, at, f"would be denied: {objection}", remedy)
            else:
                report.error(code, at, f"is denied by the plugin policy: {objection}", remedy)


async def run_hooks(
    scheduler: Scheduler,
    call: Call,
    definitions: Definitions,
    changes: list[tuple[Action, Resource]],
) -> None:
    """Run them in order. None starts unless all may, and the first that fails ends the request."""
    by_kind = {each.kind: each for each in definitions.values()}
    hooks = [
        _hook(command, action, resource, resource.spec)
        for action, resource in changes
        if isinstance(resource.spec, CustomResource)
        if (command := getattr(by_kind[resource.kind.name].hooks, f"on_{action}"))
    ]
    if not hooks:
        return
    policy = await asyncio.to_thread(_read_policy, scheduler.settings.data_dir.plugin_policy)
    requests = [_prepare(scheduler, policy, hook) for hook in hooks]
    await scheduler.outbox.reserve(call, once=Code.HOOK_FAILED)
    for hook, request in zip(hooks, requests, strict=True):
        result = await scheduler.commands.run(request)
        if result["failure"]:
            message = f"{hook.label} {scheduler.commands.explain(hook.project, result)}"
            remedy = "No resource was changed. Fix the hook, or what it objects to."
            raise OrchestratorError(Code.HOOK_FAILED, message, remedy)


def _hook(command: str, action: Action, resource: Resource, content: CustomResource) -> _Hook:
    inputs = {
        "RESOURCE_KIND": resource.kind.name,
        "RESOURCE_NAME": resource.name,
        "RESOURCE_PROJECT": resource.project,
        "RESOURCE_ACTION": action,
        "RESOURCE_SPEC": json.dumps(content.spec, ensure_ascii=False, separators=(",", ":")),
    }
    label = f"the on_{action} hook of {resource.kind.name.lower()}/{resource.name}"
    return _Hook(label, resource.project or SYSTEM_PROJECT, command, inputs)


def _prepare(scheduler: Scheduler, policy: PluginPolicy, hook: _Hook) -> RunCommand:
    if objection := policy.objection(hook.command, None):
        if policy.mode != "audit":
            raise OrchestratorError(
                Code.PLUGIN_POLICY_DENIED,
                f"{hook.label} is denied by the plugin policy: {objection}",
                f"Change the hook, or {scheduler.settings.data_dir.plugin_policy}.",
            )
        log.warning("plugin_policy_would_deny", hook=hook.label, objection=objection)
    request = scheduler.commands.prepare(hook.project, hook.command, hook.inputs)
    withheld = tuple(policy.env_deny_prefixes)
    request.env_allowlist = [e for e in request.env_allowlist or () if not e.startswith(withheld)]
    if policy.execution_profile and policy.execution_profile.mode == "sandbox":
        request.sandbox = policy.execution_profile.for_worker()
    if policy.enforce_on_hooks:
        request.timeout_secs = min(request.timeout_secs, policy.max_timeout_secs)
    return request


def _read_policy(file: Path) -> PluginPolicy:
    """It is read for each use. Without a policy that we understand, everything is denied."""
    remedy = "Create it, with the commands that may run under `allowed_command_prefixes`."
    return read_settings(file, PluginPolicy, Code.PLUGIN_POLICY_DENIED, remedy)
