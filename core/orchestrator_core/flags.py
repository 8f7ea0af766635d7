"""Refusing what a RuntimePolicy flag forbids, in a way that says how to allow it."""

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_core.manifests.kinds import API_VERSION
from orchestrator_core.projects import SYSTEM_PROJECT


def denial(refused: str, flag: str, project: str) -> OrchestratorError:
    """`project` is where the flag has to be set. The manifest adds a policy, and replaces none."""
    role = "admin" if project == SYSTEM_PROJECT else "operator"
    lines = [
        f"To allow it, run this with the role {role}:",
        f"echo '{{apiVersion: {API_VERSION}, kind: RuntimePolicy,"
        f" metadata: {{name: {flag.replace('_', '-')}}}, spec: {{{flag}: true}}}}'"
        f" | orchestrator apply --project {project} -f -",
    ]
    if project == SYSTEM_PROJECT:
        lines.append("To take that role: orchestratord control-plane set-local-role admin")
    message = f"{refused}: {flag} is off in project {project}"
    return OrchestratorError(Code.POLICY_DENIED, message, "\n".join(lines))
