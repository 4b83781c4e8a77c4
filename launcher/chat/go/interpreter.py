"""Executes a parsed Go template. It can reach nothing but the values that it is given."""

from collections import ChainMap
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from launcher.chat import sandbox
from launcher.chat.go.functions import FUNCTIONS
from launcher.chat.go.values import Record, to_text
from launcher.models.go_syntax import Block, Constant, Function, Jump, Nodes, Operand, Pipeline

Scope = ChainMap[str, Any]  # the variables, with the dot among them as "."
Output = Generator[str, None, Jump | None]  # it returns the `break` or `continue` that ended it


def _field(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        return value.get(name)
    if isinstance(value, Record) and name in value.fields:
        return value.fields[name]
    if value is None:
        return None
    raise LookupError(f"it reads a field “{name}” that is not there")


def _operand(operand: Operand, scope: Scope) -> Any:
    if isinstance(operand, Constant):
        return operand.value
    if isinstance(operand, Function):
        return _command((operand,), [], scope)
    start = operand.start
    value = _evaluate(start, scope) if isinstance(start, Pipeline) else scope[start]
    for name in operand.fields:
        value = _field(value, name)
    return value


def _command(command: tuple[Operand, ...], piped: list[Any], scope: Scope) -> Any:
    first, operands = command[0], [*command[1:], *map(Constant, piped)]
    if not isinstance(first, Function):
        if operands:
            raise TypeError("it gives arguments to a value that is no function")
        return _operand(first, scope)
    arguments = (_operand(operand, scope) for operand in operands)
    if first.name not in ("and", "or"):
        return sandbox.within_limits(FUNCTIONS[first.name](*arguments))
    value = None
    for value in arguments:
        if bool(value) == (first.name == "or"):
            break
    return value


def _assign(pipeline: Pipeline, values: Iterable[Any], scope: Scope) -> None:
    for name, value in zip(pipeline.variables, values, strict=False):
        owners = [scope.maps[0]] if pipeline.declares else [m for m in scope.maps if name in m]
        if not owners:
            raise LookupError(f"it sets {name} without declaring it")
        owners[0][name] = value


def _evaluate(pipeline: Pipeline, scope: Scope) -> Any:
    piped: list[Any] = []
    for command in pipeline.commands:
        piped = [_command(command, piped, scope)]
    _assign(pipeline, piped, scope)
    return piped[0]


def _entries(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return ((key, value[key]) for key in sorted(value))
    if isinstance(value, str):
        raise TypeError("it ranges over a string")
    return enumerate(range(value) if isinstance(value, int) else value)


def _block(block: Block, scope: Scope) -> Output:
    value = _evaluate(block.pipeline, scope)
    if not value:
        return (yield from _run(block.otherwise, scope.new_child()))
    if block.keyword != "range":
        dot = value if block.keyword == "with" else scope["."]
        return (yield from _run(block.body, scope.new_child({".": dot})))
    for key, item in _entries(value):
        sandbox.within_limits(item)
        _assign(block.pipeline, (key, item) if block.pipeline.variables[1:] else (item,), scope)
        if (yield from _run(block.body, scope.new_child({".": item}))) == Jump("break"):
            break
    return None


def _run(nodes: Nodes, scope: Scope) -> Output:
    for node in nodes:
        match node:
            case str():
                yield node
            case Jump():
                return node
            case Pipeline():
                value = _evaluate(node, scope)
                if not node.variables:
                    yield "<no value>" if value is None else to_text(value)
            case Block():
                if jump := (yield from _block(node, scope.new_child())):
                    return jump
    return None


def execute(nodes: Nodes, values: dict[str, Any]) -> Iterator[str]:
    """Yields the output in parts. Call it through `sandbox.collect`, which sets its limits."""
    return _run(nodes, ChainMap({".": values, "$": values}))
