"""The flags that govern sessions. The scheduler is asked for each request, so none is stale."""

from orchestrator_bus.errors import Code, OrchestratorError
from orchestrator_bus.link import Link
from orchestrator_bus.operation import Operation, Reply
from orchestrator_bus.operations.terminals import GetSessionPolicy, MaskText, SessionPolicy
from orchestrator_core import flags
from orchestrator_core.projects import SYSTEM_PROJECT

_ANSWER_SECS = 20


async def ask_scheduler(link: Link, request: Operation[Reply]) -> Reply:
    """Nothing has been done yet, so a failure says that the caller may simply ask again."""
    try:
        return await link.call(request, timeout=_ANSWER_SECS)
    except (OrchestratorError, TimeoutError) as error:
        problem = str(error) or "the scheduler did not answer in time"
        remedy = "Sessions need the scheduler. See: orchestrator service list"
        raise OrchestratorError(Code.SERVICE_UNAVAILABLE, problem, remedy) from None


class Policy:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._latest: dict[str, SessionPolicy] = {}

    async def refresh(self, project: str) -> None:
        request = GetSessionPolicy(project=project)
        self._latest[project] = await ask_scheduler(self._link, request)

    async def is_enforced(self, project: str) -> bool:
        """Whether audit is, as of the refresh that each mutation begins with."""
        if project not in self._latest:
            await self.refresh(project)
        return self._latest[project]["action_audit_mode"] == "enforced"

    async def mask(self, project: str, text: str) -> str:
        return text and await ask_scheduler(self._link, MaskText(project=project, text=text))

    async def admit_read(self) -> None:
        await self.refresh(SYSTEM_PROJECT)
        self.require_read(SYSTEM_PROJECT)

    def require_read(self, project: str) -> None:
        if not self._latest[project]["session_read_enabled"]:
            raise flags.denial("session access denied", "session_read_enabled", SYSTEM_PROJECT)

    def require_control(self, project: str) -> None:
        self.require_read(project)
        if not self._latest[project]["session_control_enabled"]:
            raise flags.denial("session control denied", "session_control_enabled", SYSTEM_PROJECT)
