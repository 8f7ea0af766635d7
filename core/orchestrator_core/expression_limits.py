"""Limiting the work of a CEL evaluation. It is counted, so the limit is the same on any machine.

A unit is about what visiting one node of an expression costs. Each pass of a macro is charged its
nodes, and each use of a variable its size, so no value can grow by being used twice.
"""

from contextvars import ContextVar
from typing import Any

from lark import Token, Tree

MOST_WORK = 15_000  # Some 5,000 passes of a simple macro.
USE = "use$"  # The function around each variable. No expression can spell it.

_ELEMENTS_PER_UNIT = 4
_BYTES_PER_UNIT = 4096
_LOOPS = {"all", "exists", "exists_one", "filter", "map", "reduce"}


class OverBudget(BaseException):
    """Not an Exception, which CEL would turn into a value and go on with."""


class Meter:
    def __init__(self, limit: float = MOST_WORK) -> None:
        self.work, self._limit = 0.0, limit
        self._weights: dict[int, tuple[object, float]] = {}  # Holding a value keeps its id its own.

    def charge(self, work: float) -> None:
        self.work += work
        if self.work > self._limit:
            raise OverBudget

    def weigh(self, value: object) -> float:
        if isinstance(value, str | bytes):
            return len(value) / _BYTES_PER_UNIT
        if not isinstance(value, list | dict):
            return 0
        if id(value) not in self._weights:
            own = len(value) / _ELEMENTS_PER_UNIT
            self.charge(own)
            parts = value.values() if isinstance(value, dict) else value
            self._weights[id(value)] = value, own + sum(map(self.weigh, parts))
        return self._weights[id(value)][1]


current: ContextVar[Meter] = ContextVar("meter")


def use(value: Any) -> Any:
    meter = current.get()
    meter.charge(meter.weigh(value))
    return value


def add(left: Any, right: Any) -> Any:
    for side in (left, right):
        if isinstance(side, str | bytes | list):
            current.get().charge(len(side) / _BYTES_PER_UNIT)
    return left + right


def has_loops(tree: Tree[Any]) -> bool:
    return any(each.children[1] in _LOOPS for each in tree.find_data("member_dot_arg"))


def count_nodes(tree: Tree[Any]) -> int:
    return sum(1 for _ in tree.iter_subtrees())


def metered(tree: Tree[Any]) -> Tree[Any]:
    """Change a tree so that evaluating it charges the current meter."""
    loops = [each for each in tree.find_data("member_dot_arg") if each.children[1] in _LOOPS]
    arguments = [each.children[2].children for each in loops if len(each.children) == 3]
    sizes = [count_nodes(each[-1]) for each in arguments]
    for node in list(tree.find_data("primary")):
        if node.children[0].data == "ident":
            variable = Tree("exprlist", [Tree("primary", node.children, node.meta)], node.meta)
            node.children = [Tree("ident_arg", [Token("IDENT", USE), variable], node.meta)]
    for each, size in zip(arguments, sizes, strict=True):
        each[-1] = _Body(each[-1], size)
    return tree


class _Body(Tree[Any]):
    def __init__(self, body: Tree[Any], size: int) -> None:
        self._rule, self.children, self._meta, self._size = (
            body.data,
            body.children,
            body.meta,
            size,
        )

    @property
    def data(self) -> str:  # type: ignore[override]
        """The evaluator reads this whenever it enters the node."""
        current.get().charge(self._size / 2)
        return self._rule
