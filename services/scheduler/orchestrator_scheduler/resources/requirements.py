"""Whether the agents that could take a step can do what it needs of them."""

from orchestrator_core.manifests.agent import Agent
from orchestrator_core.manifests.policy import ExecutionProfile
from orchestrator_core.manifests.report import Path, Report
from orchestrator_core.manifests.step import Step

_CODES = {
    "multiTurn": "driver_multi_turn_required",
    "sessionResume": "driver_session_resume_required",
    "permissionEvents": "driver_permission_events_required",
    "toolHosting": "driver_tool_hosting_required",
}


def check_requirements(
    step: Step, at: Path, agents: dict[str, Agent], profile: ExecutionProfile | None, report: Report
) -> None:
    able = {
        n: e.driver for n, e in agents.items() if e.enabled and step.capability in e.capabilities
    }
    for need, code in _CODES.items():
        wanted = getattr(step.behavior.driverRequirements, need)
        unable = (
            name
            for name, driver in able.items()
            if need not in driver.abilities.requirements or wanted == "http"
        )
        if wanted not in (False, "none") and (name := next(unable, None)):
            message = f"is more than the {able[name].provider} driver of agent '{name}' can do"
            remedy = f"Remove it, or take the capability '{step.capability}' from that agent."
            remedy = "Use `stdio`." if wanted == "http" else remedy
            report.error(code, (*at, "behavior", "driverRequirements", need), message, remedy)
    offline = profile and profile.mode == "sandbox" and profile.network_mode == "deny"
    if offline and (name := next((n for n, driver in able.items() if driver.is_model), None)):
        message = f"denies all network, and agent '{name}' has to reach its model"
        remedy = "Use `network_mode: allowlist` with the model's host."
        report.error("driver_config_invalid", (*at, "execution_profile"), message, remedy)
