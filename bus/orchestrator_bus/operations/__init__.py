"""Every operation on the bus, one module per subject. A client imports only what it calls."""

from typing import Any

from orchestrator_bus.operation import DECLARED, Operation


def load_all() -> dict[str, type[Operation[Any]]]:
    import importlib
    import pkgutil

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return DECLARED
