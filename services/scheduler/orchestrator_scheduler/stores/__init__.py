"""WorkflowStores: entries that outlive their task, kept by one of three kinds of provider."""

from orchestrator_scheduler.stores.store import put_entry

__all__ = ["put_entry"]
