"""The warnings that only `check` gives."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator_core import flags
from orchestrator_core.manifests import dependencies
from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import ExecutionProfile
from orchestrator_core.manifests.step import Step
from orchestrator_core.manifests.workflow import Workflow
from orchestrator_core.projects import SYSTEM_PROJECT
from orchestrator_core.templates import IDENTIFIER, PLACEHOLDER, names_in
from orchestrator_scheduler.resources.view import ProjectView
from orchestrator_scheduler.resources.workflow_references import provided_names

_SECOND_SHELL = re.compile(
    rf"(?:\beval|\b(?:ba|z|da)?sh\s+-\w*c|\bssh)\s[^\n]*?{PLACEHOLDER.pattern}"
)


class Problem(NamedTuple):
    field: str | None
    message: str
    remedy: str


def _about(step: Step, message: str, remedy: str) -> Problem:
    return Problem(f"step '{step.id}'", message, remedy)


def _unknown_variables(workflow: Workflow, view: ProjectView) -> Iterator[Problem]:
    known = provided_names(workflow)
    for _, step in workflow.enabled_steps():
        template = view.templates.get(step.template or "") if step.mode == "agent" else None
        for name in sorted(names_in(template.prompt) - known) if template else ():
            if IDENTIFIER.fullmatch(name) and name.removesuffix("_path") not in known:
                message = f"has a prompt that uses {{{name}}}, which nothing provides"
                yield _about(step, message, f"Capture it, or pass it with `--set {name}=...`.")


def _defaulted_scopes(workflow: Workflow, _: ProjectView) -> Iterator[Problem]:
    for step in workflow.steps:
        is_per_item = step.role in ("qa", "fix", "retest")
        if step.enabled and is_per_item and not step.scope and step.effective_scope == "task":
            message = (
                f"is a {step.role} step, but because of its id it runs once, not for each item"
            )
            yield _about(step, message, "Write `scope: item`, or `scope: task` if that is meant.")


def _undeclared_effects(workflow: Workflow, view: ProjectView) -> Iterator[Problem]:
    profiles = view.specs(ExecutionProfile)
    effects = {
        step.id: workflow.side_effects(step, sandbox=profiles.get(workflow.profile_of(step)))
        for _, step in workflow.enabled_steps()
    }
    if ids := [name for name, e in effects.items() if not (e.is_declared or e.is_replay_safe)]:
        message = f"pauses for a person if a worker is lost during: {', '.join(ids):.300}"
        yield Problem(
            None,
            message,
            "Declare `side_effect_class` where a repeat is harmless. Such a step also runs after a "
            "failure, so leave out those that publish.",
        )


def _sessions_out_of_reach(workflow: Workflow, view: ProjectView) -> Iterator[Problem]:
    flag = "session_control_enabled"
    for _, step in workflow.enabled_steps():
        if step.tty and not view.catalog.policy(view.project).session_control_enabled:
            message = f"has a terminal that nobody can type into, since {flag} is off"
            yield _about(step, message, flags.denial("", flag, SYSTEM_PROJECT).remedy)


def _unawaited_approvals(workflow: Workflow, _: ProjectView) -> Iterator[Problem]:
    for graph in dependencies.graphs(workflow.steps):
        ids, needed = [*graph], {each for others in graph.values() for each in others}
        for _path, step in workflow.enabled_steps():
            if step.mode == "approval" and step.id in ids[:-1] and step.id not in needed:
                later = ", ".join(ids[ids.index(step.id) + 1 :])
                message = f"holds back none of the steps after it: {later:.300}"
                yield _about(step, message, "Name it in their `depends_on`.")


def _second_shell(command: str | None) -> Iterator[Problem]:
    if found := _SECOND_SHELL.search(command or ""):
        message = f"hands {{{found[1]}}} to a second shell, which may run the value as code"
        yield Problem("command", message, "Pass it as an argument, or in a file.")


def _steps_with_second_shells(workflow: Workflow, _: ProjectView) -> Iterator[Problem]:
    for _path, step in workflow.enabled_steps():
        yield from (_about(step, each.message, each.remedy) for each in _second_shell(step.command))


def _commands(agent: Agent) -> list[str]:
    return [agent.command or "", *(rule.command for rule in agent.command_rules)]


def _ignored_placeholder(agent: Agent) -> Iterator[Problem]:
    if agent.promptDelivery != "arg" and any("prompt" in names_in(e) for e in _commands(agent)):
        message = f"has {{prompt}}, which is empty under promptDelivery: {agent.promptDelivery}"
        yield Problem("command", message, "Remove it, or deliver the prompt as `arg`.")


def _missing_placeholder(agent: Agent) -> Iterator[Problem]:
    if agent.promptDelivery == "file" and any(
        "prompt_file" not in names_in(e) for e in _commands(agent)
    ):
        yield Problem("command", "never gets its prompt", "Put {prompt_file} in it.")


# Each rule with its source.
WORKFLOW_RULES: dict[str, tuple[str, Callable[[Workflow, ProjectView], Iterator[Problem]]]] = {
    "template_unknown_var": ("prompts", _unknown_variables),
    "step_scope_defaulted": ("steps", _defaulted_scopes),
    "side_effect_class_undeclared": ("safety", _undeclared_effects),
    "session_control_disabled": ("steps", _sessions_out_of_reach),
    "approval_not_awaited": ("safety", _unawaited_approvals),
    "value_reaches_second_shell": ("safety", _steps_with_second_shells),
}
AGENT_RULES: dict[str, tuple[str, Callable[[Agent], Iterator[Problem]]]] = {
    "prompt_delivery_placeholder_ignored": ("prompts", _ignored_placeholder),
    "prompt_delivery_missing_placeholder": ("prompts", _missing_placeholder),
    "value_reaches_second_shell": (
        "safety",
        lambda agent: _second_shell("\n".join(_commands(agent))),
    ),
}
