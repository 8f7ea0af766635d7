"""The base of every manifest model, and the field types that they share.

With a Report as its context, validation never stops: a bad field is reported and left at its
default, so that the remaining checks still run and a user sees all errors at once. Without one
it reads a stored spec, which is known to be good.
"""

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from orchestrator_core.expressions import ExpressionError, compile_expression
from orchestrator_core.manifests.reader import Map
from orchestrator_core.manifests.report import Report
from orchestrator_core.manifests.support import UNSUPPORTED, check_support
from orchestrator_core.templates import IDENTIFIER

_ABSENT = object()  # Stands in for a required field that is not there.


class Model(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    # Where a typo would silently remove a safeguard, an unknown key is an error.
    closed: ClassVar[bool] = False
    # Other accepted spellings of a field, mapped to the one that is stored.
    spellings: ClassVar[Mapping[str, str]] = {}

    def check(self, report: Report) -> None:
        """Report what is wrong between fields."""

    def require(self, report: Report, field: str, purpose: str) -> None:
        """Report a field that is optional in general, and is missing where it is needed."""
        if getattr(self, field) in (None, {}, []) and not report.is_faulty(field):
            report.error("missing_field", field, f"is required {purpose}", f"Add `{field}`.")

    @classmethod
    def unknown_key(cls, report: Report, key: str) -> None:
        nearest = difflib.get_close_matches(key, cls.model_fields, n=1)
        known = ", ".join(cls.model_fields)
        remedy = f"Did you mean `{nearest[0]}`?" if nearest else f"The fields here are: {known}."
        if cls.closed:
            report.error("unknown_field", key, "is not a known field", remedy)
        else:
            report.warning("unknown_field", key, "is not a known field and is dropped", remedy)

    def stored(self) -> dict[str, Any]:
        """What the user wrote, in the stored spellings and without defaults."""
        return self.model_dump(exclude_unset=True)

    @model_validator(mode="wrap")
    @classmethod
    def _read_mapping(cls, data: Any, build: Callable[[Any], Self], info: ValidationInfo) -> Self:
        report = info.context
        if not isinstance(report, Report) or not isinstance(data, Map):
            return build(data)
        outer, report.at = report.at, data
        try:
            model = build(cls._known_fields(data, report))
            model.check(report)
            return model
        finally:
            report.at = outer

    @classmethod
    def _known_fields(cls, data: Map, report: Report) -> dict[str, Any]:
        fields = cls.model_fields
        known: dict[str, Any] = {}
        for key, value in data.items():
            name = cls.spellings.get(key, key)
            if value is None or not check_support(report, cls.__name__, key, value):
                continue
            if name not in fields:
                if key not in UNSUPPORTED.get(cls.__name__, ()):
                    cls.unknown_key(report, key)
            elif known.setdefault(name, value) != value:
                report.error("invalid_value", key, f"disagrees with `{name}`", "Keep only one.")
        absent = {name: _ABSENT for name, field in fields.items() if field.is_required()}
        return absent | known

    @field_validator("*", mode="wrap")
    @classmethod
    def _read_field(cls, value: Any, build: Callable[[Any], Any], info: ValidationInfo) -> Any:
        report, name = info.context, str(info.field_name)
        if not isinstance(report, Report):
            return build(value)
        if value is _ABSENT:
            report.error("missing_field", name, "is required", f"Add `{name}`.")
        else:
            try:
                return build(value)
            except ValidationError as error:
                written = [key for key in report.at.lines if cls.spellings.get(key, key) == name]
                for detail in error.errors():
                    _report_invalid(report, written[0] if written else name, detail)
        field = cls.model_fields[name]
        return "" if field.is_required() else field.get_default(call_default_factory=True)


def refuse(message: str, remedy: str, code: str = "invalid_value") -> PydanticCustomError:
    """What a field's own validator raises."""
    return PydanticCustomError("ours", "", {"code": code, "message": message, "remedy": remedy})


_REMEDIES = {
    "string_type": ("must be text", "Put it in quotes."),
    "int_type": ("must be a whole number", "Write one, without quotes or a unit."),
    "float_type": ("must be a number", "Write one, without quotes."),
    "bool_type": ("must be true or false", "Write `true` or `false`, without quotes."),
    "list_type": ("must be a list", "Write `[a, b]`, or one `- entry` on each line."),
    "dict_type": ("must be a mapping", "Write `key: value` lines under it."),
    "model_type": ("must be a mapping", "Write `key: value` lines under it."),
    "literal_error": ("is not one of the choices", "Use {expected}."),
    "greater_than_equal": ("is too small", "Use {ge} or more."),
    "greater_than": ("is too small", "Use more than {gt}."),
    "less_than_equal": ("is too large", "Use {le} or less."),
    "too_long": ("has too many entries", "Use at most {max_length}."),
}


def _report_invalid(report: Report, key: str, detail: ErrorDetails) -> None:
    path = (key, *(part for part in detail["loc"] if part != "[key]"))
    context = detail.get("ctx", {})
    if detail["type"] == "ours":
        report.error(context["code"], path, context["message"], context["remedy"])
        return
    message, remedy = _REMEDIES.get(detail["type"], (detail["msg"], "Correct it."))
    if isinstance(detail["input"], str | int | float):
        message += f" (it is {detail['input']!r:.60})"
    report.error("invalid_value", path, message, remedy.format(**context))


def matching(pattern: str | re.Pattern[str], message: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise refuse(f"{text!r:.60} {message}", remedy)
        return text

    return AfterValidator(check)


def _as_written(data: Any) -> Any:
    """In a map of text, `1.10` and `true` are the text that was written."""
    if isinstance(data, Map):
        return {
            key: data.spellings.get(key, each) for key, each in data.items() if each is not None
        }
    return data


def _compiles(text: str) -> str:
    try:
        compile_expression(text)
    except ExpressionError as error:
        remedy = "Write a CEL condition, such as `cycle >= 2 && qa_failed`."
        raise refuse(f"is not valid CEL: {error}", remedy, "cel_invalid") from None
    return text


NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
NAME_RULE = "Use 1 to 253 of A-Z a-z 0-9 _ . - and do not begin with a dot or a dash."

Name = Annotated[str, matching(NAME, "is not a valid name", NAME_RULE)]
Identifier = Annotated[
    str, matching(IDENTIFIER, "is not an identifier", "Use letters, digits and underscores.")
]
Text = Annotated[str, matching(r"\s*+[^\0]+", "is empty or holds a NUL", "Write some text.")]
Status = Annotated[
    str,
    matching(
        r"(?!pending$|running$)[^\0]{1,100}", "is not a final status", "Use one like `unresolved`."
    ),
]
InnerPath = Annotated[str, matching(r"[^\0]*", "holds a NUL", "Remove it.")]
TextMap = Annotated[dict[str, str], BeforeValidator(_as_written)]
EnvMap = Annotated[dict[Identifier, str], BeforeValidator(_as_written)]
Condition = Annotated[str, AfterValidator(_compiles)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[int, Field(ge=1, le=2**31 - 1)]
Count = Annotated[int, Field(ge=0, le=2**31 - 1)]
