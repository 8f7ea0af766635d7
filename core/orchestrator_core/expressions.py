"""CEL conditions. Each evaluation is limited in time and memory, and may be in any thread."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import celpy
from celpy import celtypes
from celpy.adapter import json_to_cel
from celpy.celparser import CELParseError
from celpy.evaluation import Activation, CELEvalError, Evaluator
from lark import Tree

from orchestrator_core import expression_limits as limits
from orchestrator_core.expression_limits import Meter

MAX_EXPRESSION_BYTES = 16 * 2**10
MISSING = object()  # What a lookup returns for a name that it does not know.

_SMALL_TEXT = 1024
# The grammar has a node for each of these levels, even where its operator is absent.
_LEVELS = {
    *("expr", "conditionalor", "conditionaland", "relation", "addition", "multiplication"),
    *("unary", "member"),
}
_TYPE_NAMES = {
    type(None): "null",
    bool: "a bool",
    int: "an int",
    float: "a double",
    str: "a string",
    list: "a list",
    dict: "a map",
}
_TYPES = {"bool", "bytes", "double", "int", "list", "map", "string", "uint", "null_type"}
_MACROS = {"all", "exists", "exists_one", "filter", "map"}


class ExpressionError(Exception):
    """An expression does not compile, or cannot be evaluated."""

    def __init__(self, message: str) -> None:
        # It may quote a value, and JSON can spell text that UTF-8 cannot carry.
        super().__init__(message.encode(errors="replace").decode())


class Expression:
    def __init__(self, text: str) -> None:
        if len(text.encode()) > MAX_EXPRESSION_BYTES:
            raise ExpressionError(f"it is longer than {MAX_EXPRESSION_BYTES >> 10} KiB")
        try:
            tree = _environment().compile(text)
        except CELParseError as error:
            raise ExpressionError(f"syntax error at column {error.column}") from None
        self.names = _free_names(tree)
        self._text, self._tree = text, _without_empty_levels(tree)
        self._size, self._has_loops = limits.count_nodes(self._tree), limits.has_loops(self._tree)
        self._order = sorted(self.names)

    def holds(self, lookup: Callable[[str], object], meter: Meter | None = None) -> bool:
        """Evaluate. Binding is slow, so only the names in use are looked up."""
        limits.current.set(meter := meter or Meter())
        values = [lookup(name) for name in self._order]
        try:
            # Without loops, and on small values, the expression's length is limit enough.
            if not self._has_loops and all(map(_is_small, values)):
                return _remembered(self, *values)
            meter.charge(meter.weigh(values))
            return self._evaluate(self._metered_tree, values)
        except limits.OverBudget:
            raise ExpressionError("it would take too long; do that work in a step") from None

    def _evaluate(self, tree: Tree[Any], given: Sequence[Any]) -> bool:
        limits.current.get().charge(self._size / 2)
        values = dict(zip(self._order, given, strict=True))
        try:
            bound = {
                name: json_to_cel(each) for name, each in values.items() if each is not MISSING
            }
            # The library's own runner would build its table of functions anew each time.
            result = Evaluator(tree, _activation()).evaluate(bound)
        except Exception as error:  # cel-python lets ordinary Python errors through as well.
            raise ExpressionError(_explain(error, values)[:200]) from None
        if not isinstance(result, bool | celtypes.BoolType):
            raise ExpressionError(f"it gives {result!s:.40}, which is neither true nor false")
        return bool(result)

    @cached_property
    def _metered_tree(self) -> Tree[Any]:
        return limits.metered(_without_empty_levels(_environment().compile(self._text)))


@lru_cache(maxsize=1024, typed=True)
def _remembered(expression: Expression, *values: object) -> bool:
    """The items of a task mostly put the same question."""
    return expression._evaluate(expression._tree, values)


@cache
def _activation() -> Activation:
    return Activation(functions=_OPERATORS)


@lru_cache(maxsize=16_384)
def compile_expression(text: str) -> Expression:
    return Expression(text)


@cache
def _environment() -> celpy.Environment:
    return celpy.Environment()


def _explain(error: Exception, values: dict[str, Any]) -> str:
    """The library's own messages show its internals, and every value that was bound."""
    reason = str(error.args[0] if error.args else type(error).__name__)
    if unset := sorted(name for name, value in values.items() if value is MISSING):
        return f"{', '.join(unset)} is not set"
    if "overload" not in reason:
        return reason.partition(" (in ")[0]
    types = (f"{name} is {_TYPE_NAMES[type(values[name])]}" for name in sorted(values))
    return f"an operator does not take these types ({', '.join(types)})"


def _is_small(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _SMALL_TEXT
    return not isinstance(value, list | dict)


def _without_empty_levels(tree: Any) -> Any:
    """Visiting them is more than half of what an evaluation costs."""
    holder = Tree("holder", [tree])
    pending = [holder]
    while pending:
        children = pending.pop().children
        for index, child in enumerate(children):
            while isinstance(child, Tree) and child.data in _LEVELS and len(child.children) == 1:
                child = children[index] = child.children[0]
            if isinstance(child, Tree):
                pending.append(child)
    return holder.children[0]


def _free_names(tree: Any) -> frozenset[str]:
    """The variables that an expression reads, without those that its macros introduce."""
    names = set()
    pending: list[tuple[Any, frozenset[str]]] = [(tree, frozenset())]
    while pending:
        node, local = pending.pop()
        children = [child for child in node.children if not isinstance(child, str | None)]
        if node.data == "ident" and node.children[0] not in local:
            names.add(str(node.children[0]))
        elif node.data == "member_dot_arg" and node.children[1] in _MACROS and len(children) == 2:
            pending.append((children[0], local))
            variable, *children = children[1].children
            local |= {str(ident.children[0]) for ident in variable.find_data("ident")}
        pending += [(child, local) for child in children]
    return frozenset(names - _TYPES)


# cel-python 0.5 quotes both errors when it joins two, so thirty in a row would take gigabytes.
CELEvalError.__repr__ = lambda self: "CELEvalError"  # type: ignore[method-assign]

# It also raises on `x != null` when x is a number, and on an int against a double.


def _number(value: object) -> int | float | None:
    if isinstance(value, bool | celtypes.BoolType) or not isinstance(value, int | float):
        return None
    return float(value) if isinstance(value, float) else int(value)


def _equal(left: Any, right: Any) -> bool:
    if _number(left) is not None or _number(right) is not None:
        return _number(left) == _number(right)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_equal, left, right))
    try:
        return bool(left == right)
    except TypeError:
        return False


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def ordered(left: Any, right: Any) -> bool:
        numbers = _number(left), _number(right)
        return compare(left, right) if None in numbers else compare(*numbers)

    return ordered


def _passing_errors(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    """Errors are values in CEL, so that `false && error` is false."""

    def function(left: Any, right: Any) -> Any:
        errors = [side for side in (left, right) if isinstance(side, CELEvalError)]
        return errors[0] if errors else celtypes.BoolType(compare(left, right))

    return function


_OPERATORS: dict[str, Any] = {
    limits.USE: limits.use,
    "_+_": limits.add,
    "_==_": _passing_errors(_equal),
    "_!=_": _passing_errors(lambda left, right: not _equal(left, right)),
    "_<_": _passing_errors(_ordering(operator.lt)),
    "_<=_": _passing_errors(_ordering(operator.le)),
    "_>_": _passing_errors(_ordering(operator.gt)),
    "_>=_": _passing_errors(_ordering(operator.ge)),
    "_in_": _passing_errors(lambda value, among: any(_equal(value, each) for each in among)),
}
