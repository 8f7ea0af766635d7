"""An Agent's `driver`: which program runs it, and what each program can do."""

from pathlib import PurePosixPath
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from orchestrator_bus.operations.drivers import PermissionMode
from orchestrator_core.coordination import TOOLS
from orchestrator_core.manifests.model import EnvMap, InnerPath, Model, Positive, Text, matching
from orchestrator_core.manifests.report import Path, Report

OUR_TOOLS = "mcp__orch"

# It follows a flag, and must not be taken for one.
Word = Annotated[str, matching(r"[^-\s\0][^\0\n]*", "is not a name", "Write one, with no flags.")]


class Abilities(NamedTuple):
    requirements: tuple[str, ...] = ()  # Of a step's `driverRequirements`.
    options: tuple[str, ...] = ()  # Besides those that every driver takes.
    reports_cost: bool = False


ABILITIES = {
    "shell": Abilities(),
    "claude": Abilities(
        ("multiTurn", "toolHosting", "sessionResume", "permissionEvents"),
        ("model", "maxTurns", "budgetCapUsd", "permissionMode", "allowedTools"),
        reports_cost=True,
    ),
    "codex": Abilities(
        ("toolHosting", "sessionResume"), ("model", "permissionMode", "allowedTools")
    ),
    "gemini": Abilities(
        ("toolHosting", "sessionResume"), ("model", "maxTurns", "permissionMode", "allowedTools")
    ),
}
_COMMON_OPTIONS = ("timeoutSecs", "env", "cwd")


class DriverOptions(Model):
    closed: ClassVar[bool] = True

    model: Word | None = None
    maxTurns: Positive | None = None
    budgetCapUsd: Annotated[float, Field(gt=0, le=10**9)] | None = None
    permissionMode: PermissionMode = "governed"
    allowedTools: list[Word] = []
    timeoutSecs: Positive | None = None
    env: EnvMap = {}
    cwd: InnerPath = ""

    @property
    def our_tools(self) -> list[str]:
        """The entries of `allowedTools` that are about the coordination tools."""
        return [t for t in self.allowedTools if t == OUR_TOOLS or t.startswith(f"{OUR_TOOLS}__")]

    def check(self, report: Report) -> None:
        path = PurePosixPath(self.cwd)
        if path.is_absolute() or ".." in path.parts:
            remedy = "Use a path relative to the workspace, without `..`."
            report.error("driver_config_invalid", "cwd", "leaves the workspace", remedy)
        for entry in self.our_tools:
            if entry != OUR_TOOLS and entry.removeprefix(f"{OUR_TOOLS}__") not in TOOLS:
                at = ("allowedTools", self.allowedTools.index(entry))
                remedy = (
                    f"Use {OUR_TOOLS} for all, or {OUR_TOOLS}__ and one of: {', '.join(TOOLS)}."
                )
                report.error("driver_config_invalid", at, "names no coordination tool", remedy)


class ShellOptions(Model):
    closed: ClassVar[bool] = True

    requirePromptPlaceholder: bool = False


class ClaudeOptions(Model):
    closed: ClassVar[bool] = True

    thinkingBudgetTokens: Positive | None = None


class CodexOptions(Model):
    closed: ClassVar[bool] = True

    reasoningEffort: Word | None = None


class Driver(Model):
    closed: ClassVar[bool] = True

    provider: Literal["shell", "claude", "codex", "gemini", "api"] = "shell"
    transport: Literal["cli", "sdk"] = "cli"
    binary: Text | None = None
    options: DriverOptions = DriverOptions()
    shell: ShellOptions = ShellOptions()
    claude: ClaudeOptions = ClaudeOptions()
    codex: CodexOptions = CodexOptions()
    rawArgs: list[InnerPath] = []
    unsafeRawArgs: bool = False

    @property
    def is_model(self) -> bool:
        return self.provider != "shell"

    @property
    def abilities(self) -> Abilities:
        return ABILITIES.get(self.provider, Abilities())

    def check(self, report: Report) -> None:
        if self.provider == "api":
            remedy = f"Use one of: {', '.join(ABILITIES)}."
            message = "'api' is not supported by this version"
            report.error("unsupported_feature", "provider", message, remedy)
        if self.transport == "sdk":
            report.error("driver_transport_unavailable", "transport", "is reserved", "Use `cli`.")
        if self.rawArgs and not self.unsafeRawArgs:
            message = "can switch off the safeguards of the agent program"
            remedy = "Add `unsafeRawArgs: true` and apply it as an admin, or remove it."
            report.error("driver_raw_args_unsafe_mode_required", "rawArgs", message, remedy)
        if not report.is_faulty("provider"):
            for at, remedy in self._beyond_its_provider():
                message = f"is not something that the {self.provider} driver can honour"
                report.error("driver_config_invalid", at, message, remedy)

    def _beyond_its_provider(self) -> list[tuple[Path, str]]:
        given, options = self.model_dump(exclude_defaults=True), self.options
        foreign = {"shell", "claude", "codex"} - {self.provider}
        foreign |= set() if self.is_model else {"binary", "rawArgs"}
        paths: list[Path] = [(name,) for name in given if name in foreign]
        taken = (*_COMMON_OPTIONS, *self.abilities.options)
        paths += [("options", name) for name in given.get("options", ()) if name not in taken]
        remedy = "Remove it." if self.is_model else "Remove it, or set `provider`."
        found = [(path, remedy) for path in paths]
        if self.is_model and "permissionEvents" not in self.abilities.requirements:
            if options.permissionMode == "ask":
                found.append((("options", "permissionMode"), "Use `governed` or `deny`."))
            if options.allowedTools != options.our_tools:
                found.append((("options", "allowedTools"), f"List only {OUR_TOOLS} tools."))
        return found
