"""The message bus of Agent Orchestrator, and its Python client."""

from orchestrator_bus.client import Client
from orchestrator_bus.errors import Code, OrchestratorError

__all__ = ["Client", "Code", "OrchestratorError"]
