"""The checks themselves. This runs as a process of its own; see `checker`."""

import graphlib
import json
import pickle
import re
import signal
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from itertools import islice
from types import SimpleNamespace
from typing import Any

import jsonschema
import re2  # type: ignore[import-untyped]
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.protocols import Validator
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from orchestrator_core.schemas.problem import Problem

_MOST_PROBLEMS = 20
_LONGEST_MESSAGE = 300

_MOST_WORK = 300_000  # For a rule. It is far more than a prehook gets, since no task waits for us.


def check_schema(text: str) -> Iterator[Problem]:
    schema = json.loads(text)
    dialect = _dialect(schema)
    formats = jsonschema.FormatChecker(())
    formats.checks("regex", raises=re.error)(lambda it: not isinstance(it, str) or _compile(it))
    meta = dialect(dialect.META_SCHEMA, format_checker=formats, registry=REGISTRY)
    # The parts of the metaschema overlap, and say some things several times.
    problems = dict.fromkeys(_problems(meta, schema))
    yield from problems or _check_references(schema, dialect)


def check_spec(schema: str, text: str, rules: str) -> Iterator[Problem]:
    spec = json.loads(text)
    problems = [*_problems(_validator(schema), spec)]
    yield from problems  # Rules may count on the shape that the schema asks for.
    for rule, message in () if problems else json.loads(rules):
        from orchestrator_core.expression_limits import Meter
        from orchestrator_core.expressions import ExpressionError, compile_expression

        said = f"breaks a rule: {message or rule}"
        try:
            if not compile_expression(rule).holds(lambda _: spec, Meter(_MOST_WORK)):
                yield Problem((), said)
        except ExpressionError as error:
            yield Problem((), f"{said} (the rule gave an error: {error})")


def check_value(schema: str, text: str) -> Iterator[Problem]:
    try:
        value = json.loads(text, parse_constant=_not_json)
    except ValueError:
        value = text
    if json.loads(schema).get("type") == "object" and not isinstance(value, dict):
        value = {"value": value}
    return _problems(_validator(schema), value)


def _not_json(word: str) -> None:
    raise ValueError(word)


def _problems(validator: Validator, instance: Any) -> Iterator[Problem]:
    for each in islice(validator.iter_errors(instance), _MOST_PROBLEMS):
        error = best_match([each])
        message = error.message
        if len(quoted := repr(error.instance)) > 60:
            message = message.replace(quoted, f"{quoted:.57}...")
        yield Problem(tuple(error.absolute_path), message[:_LONGEST_MESSAGE])


def _dialect(schema: dict[str, Any]) -> Any:
    named = {"$schema": str(schema.get("$schema"))}
    return jsonschema.validators.validator_for(named, default=jsonschema.Draft202012Validator)


@lru_cache(maxsize=64)
def _validator(text: str) -> Validator:
    schema = json.loads(text)
    dialect: Any = jsonschema.validators.extend(_dialect(schema), {"uniqueItems": _unique_items})  # type: ignore[no-untyped-call]
    # With a registry of our choosing, which has only the metaschemas, nothing is fetched.
    validator: Validator = dialect(schema, registry=REGISTRY)
    return validator


def _unique_items(_: Validator, wanted: bool, items: Any, __: Any) -> Iterator[ValidationError]:
    """The library's own compares every pair of objects."""
    if wanted and isinstance(items, list) and len(set(map(_hashable, items))) < len(items):
        yield ValidationError("has the same item twice")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(each)) for key, each in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value  # `true` is not 1.


def _check_references(root: dict[str, Any], dialect: Any) -> Iterator[Problem]:
    """Every reference must lead somewhere, and none back to itself without going into the data."""
    rules = specification_with(dialect.ID_OF(dialect.META_SCHEMA), default=DRAFT202012)
    same_data: dict[int, list[int]] = {}  # From a schema to those that it applies in its place.
    pending: list[tuple[Any, Any]] = [
        (root, REGISTRY.resolver_with_root(rules.create_resource(root)))
    ]
    while pending:
        schema, resolver = pending.pop()
        if not isinstance(schema, dict) or id(schema) in same_data:
            continue
        same_data[id(schema)] = [*map(id, _applied_in_place(schema))]
        for each in rules.subresources_of(schema):
            pending.append((each, resolver.in_subresource(rules.create_resource(each))))
        for keyword in schema.keys() & {"$ref", "$dynamicRef"}:
            try:
                target = resolver.lookup(schema[keyword])
            except (Unresolvable, ValueError, TypeError):
                target = None
            if target is None or not isinstance(target.contents, dict | bool):
                shown = f"{keyword} {schema[keyword]!r:.100}"
                yield Problem((), f"{shown} is not in this schema, and is never fetched")
            else:
                same_data[id(schema)].append(id(target.contents))
                pending.append((target.contents, target.resolver))
    try:
        graphlib.TopologicalSorter(same_data).prepare()
    except graphlib.CycleError:
        yield Problem((), "a $ref leads back to itself without end")


def _applied_in_place(schema: dict[str, Any]) -> Iterator[Any]:
    for keyword in ("allOf", "anyOf", "oneOf"):
        yield from schema.get(keyword, ())
    yield from (schema[keyword] for keyword in ("not", "if", "then", "else") if keyword in schema)
    yield from schema.get("dependentSchemas", {}).values()


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    """RE2 takes linear time, and reads `$` and `\\d` as JSON Schema does. It has no lookaround."""
    try:
        return re2.compile(pattern)
    except re2.error:
        return re.compile(pattern, re.ASCII)


_CHECKS: dict[str, Callable[..., Iterator[Problem]]] = {
    "schema": check_schema,
    "spec": check_spec,
    "value": check_value,
}


def _answer(check: str, texts: tuple[str, ...]) -> list[Problem]:
    try:
        found = [*_CHECKS[check](*texts)]
    except RecursionError:
        return [Problem((), "is nested too deeply to be checked")]
    except Exception as error:
        return [Problem((), f"could not be checked: {error!r:.200}")]
    # JSON can spell text that UTF-8 cannot carry.
    return [
        Problem(tuple(_sendable(p) if isinstance(p, str) else p for p in path), _sendable(message))
        for path, message, _ in found
    ]


def _sendable(text: str) -> str:
    return text[:_LONGEST_MESSAGE].encode(errors="replace").decode()


def _serve() -> None:
    # The library has no setting for this, and uses patterns under several keywords.
    patterns = SimpleNamespace(search=lambda pattern, text: _compile(pattern).search(text))
    for module in ("_keywords", "_legacy_keywords", "_utils"):
        vars(sys.modules[f"jsonschema.{module}"])["re"] = patterns
    questions, answers = sys.stdin.buffer, sys.stdout.buffer
    while True:
        try:
            check, limit_secs, texts = pickle.load(questions)
        except EOFError:
            return
        signal.setitimer(signal.ITIMER_PROF, limit_secs)  # Its signal ends this process.
        pickle.dump(_answer(check, texts), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
