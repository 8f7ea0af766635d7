"""The parts of the manifest dialect that this version does not act on, by model and field."""

from typing import Any

from orchestrator_core.manifests.report import Report

UNSUPPORTED_KINDS = ("Trigger", "SourceTaskBinding", "SourceTaskTemplate")

# Running without one of these would not do what the manifest says, so it is refused. Each field
# lists the values that mean "off"; an empty or false value always does.
UNSUPPORTED: dict[str, dict[str, tuple[Any, ...]]] = {
    "Workspace": dict.fromkeys(("repository", "worker_selector"), ()),
    "Agent": {"worker_selector": ()},
    "Driver": {"api": ()},
    "Step": {"worker_selector": ()},
    "RuntimePolicy": {"notifications": ()},
}

# These change nothing that a step does, so they are dropped with a warning.
NO_EFFECT: dict[str, tuple[str, ...]] = {
    "Workspace": ("shared_filesystem",),
    "Loop": ("agent_template",),
    "LoopLimits": ("agent_template",),
    "Safety": ("inflight_wait_timeout_secs", "inflight_heartbeat_grace_secs"),
    "RuntimePolicy": ("source_ingest_enabled",),
}


def check_support(report: Report, model: str, key: str, value: Any) -> bool:
    """Whether a field may be read. If the tables above rule it out, that is reported."""
    if key in NO_EFFECT.get(model, ()):
        report.warning("no_effect", key, "has no effect", "You can remove it.")
        return False
    off = UNSUPPORTED.get(model, {}).get(key)
    if off is None or not value or value in off:
        return True
    shown = f"{value!r:.60} " if isinstance(value, str) else ""
    remedy = f"Use `{off[0]}`." if off and shown else "Remove it."
    report.error("unsupported_feature", key, f"{shown}is not supported by this version", remedy)
    return False
