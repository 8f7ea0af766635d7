"""The YAML files in the data directory that only its owner can change."""

from pathlib import Path
from typing import TypeVar

from orchestrator_bus.errors import Code, Diagnostic, OrchestratorError
from orchestrator_core.manifests.model import Model
from orchestrator_core.manifests.reader import Map, ParseError, read_documents
from orchestrator_core.manifests.report import Report

Settings = TypeVar("Settings", bound=Model)


def read_settings(
    file: Path, model: type[Settings], code: Code, if_unreadable: str = "Make it readable."
) -> Settings:
    found: list[Diagnostic] = []
    try:
        (source, _), *others = read_documents(file.read_bytes())
        if others or not isinstance(source, Map):
            raise ParseError("it is not one mapping", None, "Write `key: value` lines.")
        settings = model.model_validate(source, context=Report(found, None, source))
    except OSError as error:
        problem, remedy = f"cannot read {file}: {error.strerror}", if_unreadable
    except ParseError as error:
        problem, remedy = f"{file}:{error.line or 1}: {error}", error.remedy
    else:
        if not (first := next((each for each in found if each["level"] == "error"), None)):
            return settings
        problem = f"{file}:{first['line']}: {first['field']} {first['message']}"
        remedy = first["remedy"]
    raise OrchestratorError(code, problem, remedy)
