"""Parses Go's text/template language, in which Ollama's models give their prompts.

A scan parses a template to learn whether it is usable. Only a worker runs it, with `chat.go`.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from launcher.common.errors import PreheatError

FUNCTIONS = frozenset(
    {"and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len", "index", "slice"}
    | {"print", "printf", "println", "json", "currentDate", "yesterdayDate", "toTypeScriptType"}
)
_CONSTANTS = {"true": True, "false": False, "nil": None}
_SPACE = " \t\r\n"
_LONGEST = 100_000  # characters
_DEEPEST = 100  # blocks within blocks, and brackets within brackets
_OPEN = re.compile(r"\{\{(-\s)?")
_CLOSE = re.compile(r"(\s+-)\}\}|\s*\}\}")
_TOKEN = re.compile(
    r"""\s*(
        /\*.*?\*/ | "(?:[^"\\\n]|\\.)*" | `[^`]*`  # a comment or a string
        | [-+]?\d+(?:\.\d+)?
        | (?:\$\w*|\))(?:\.\w+)* | (?:\.\w+)+  # fields of a variable, of brackets or of the dot
        | \w+ | := | [.=|(,]
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"""\\(?:[abfnrtv\\"]|x[0-7][\da-fA-F]|u[\da-fA-F]{4}|U[\da-fA-F]{8})""")


@dataclass(frozen=True)
class Constant:
    value: str | float | bool | None


@dataclass(frozen=True)
class Function:
    name: str


@dataclass(frozen=True)
class Access:
    """Reads `fields`, one after another, from the dot, a variable or a pipeline in brackets."""

    start: "str | Pipeline"
    fields: tuple[str, ...]


Operand = Constant | Function | Access


@dataclass(frozen=True)
class Pipeline:
    """Each command's result is the next one's last argument, and `variables` get the last."""

    commands: tuple[tuple[Operand, ...], ...]
    variables: tuple[str, ...] = ()
    declares: bool = False


@dataclass(frozen=True)
class Block:
    keyword: str  # if, with or range
    pipeline: Pipeline
    body: "Nodes"
    otherwise: "Nodes"


@dataclass(frozen=True)
class Jump:
    keyword: str  # break or continue


Node = str | Pipeline | Block | Jump
Nodes = tuple[Node, ...]


def _fault(cause: str) -> PreheatError:
    return PreheatError(f"Preheat cannot run its Go template, because {cause}.", "template")


def _pieces(source: str) -> Iterator[str | list[str]]:
    """Yields the texts, and the tokens of each action between them."""
    at, trims = 0, False
    while True:
        opening = _OPEN.search(source, at)
        text = source[at : opening.start() if opening else None]
        text = text.lstrip(_SPACE) if trims else text
        yield text.rstrip(_SPACE) if opening and opening[1] else text
        if not opening:
            return
        at, tokens = opening.end(), []
        while not (closing := _CLOSE.match(source, at)):
            if not (token := _TOKEN.match(source, at)):
                raise _fault(f"the action at “{source[opening.start() :][:30]}” cannot be read")
            tokens.append(token[1])
            at = token.end()
        at, trims = closing.end(), bool(closing[1])
        yield [token for token in tokens if not token.startswith("/*")]


def _string(token: str) -> str:
    if token.startswith("`"):
        return token[1:-1].replace("\r", "")
    if "\\" in _ESCAPE.sub("", token):
        raise _fault(f"the string {token[:30]} has an escape that is not supported")
    return str(ast.literal_eval(token))  # Python has the same escapes


def _operand(tokens: list[str], depth: int) -> Operand:
    token = tokens.pop(0)
    if token == "(":
        inner = _pipeline(tokens, depth + 1)
        if not tokens:
            raise _fault("a bracket is not closed")
        return Access(inner, tuple(tokens.pop(0).split(".")[1:]))
    if token[0] in '"`':
        return Constant(_string(token))
    if token[0] in "$.":
        start, *fields = token.split(".")
        return Access(start or ".", tuple(filter(None, fields)))
    if token[0] in "+-0123456789":
        return Constant(float(token) if "." in token else int(token))
    if token in _CONSTANTS:
        return Constant(_CONSTANTS[token])
    if token in FUNCTIONS:
        return Function(token)
    raise _fault(f"“{token[:30]}” is not supported")


def _pipeline(tokens: list[str], depth: int) -> Pipeline:
    """Takes tokens from the list, up to its end or a closing bracket."""
    if depth > _DEEPEST:
        raise _fault("it is nested too deeply")
    sign = 3 if tokens[1:2] == [","] else 1  # the place of := or =, after one variable or two
    variables, declares = [], tokens[sign : sign + 1] == [":="]
    if declares or tokens[sign : sign + 1] == ["="]:
        variables = tokens[:sign:2]
        del tokens[: sign + 1]
    commands: list[list[Operand]] = [[]]
    while tokens and not tokens[0].startswith(")"):
        if tokens[0] == "|":
            del tokens[0]
            commands.append([])
        else:
            commands[-1].append(_operand(tokens, depth))
    if not all(commands):
        raise _fault("an action lacks its value")
    return Pipeline(tuple(map(tuple, commands)), tuple(variables), declares)


def _whole_pipeline(tokens: list[str], depth: int) -> Pipeline:
    pipeline = _pipeline(tokens, depth)
    if tokens:
        raise _fault("a bracket is closed that was not opened")
    return pipeline


def _block(tokens: list[str], pieces: Iterator[str | list[str]], depth: int) -> Block:
    keyword, pipeline = tokens[0], _whole_pipeline(tokens[1:], depth)
    body, ending = _nodes(pieces, depth + 1)
    if ending[:2] in (["else", "if"], ["else", "with"]):  # the inner block's end is also this one's
        return Block(keyword, pipeline, body, (_block(ending[1:], pieces, depth + 1),))
    otherwise, ending = _nodes(pieces, depth + 1) if ending == ["else"] else ((), ending)
    if ending != ["end"]:
        raise _fault(f"its “{keyword}” has no “end”")
    return Block(keyword, pipeline, body, otherwise)


def _nodes(pieces: Iterator[str | list[str]], depth: int) -> tuple[Nodes, list[str]]:
    """Returns the nodes up to the next `else` or `end`, and the tokens of that action."""
    nodes: list[Node] = []
    for piece in filter(None, pieces):
        if isinstance(piece, str):
            nodes.append(piece)
        elif piece[0] in ("else", "end"):
            return tuple(nodes), piece
        elif piece[0] in ("if", "with", "range"):
            nodes.append(_block(piece, pieces, depth))
        elif piece in (["break"], ["continue"]):
            nodes.append(Jump(piece[0]))
        else:
            nodes.append(_whole_pipeline(piece, depth))
    return tuple(nodes), []


@lru_cache(maxsize=32)
def parse(source: str) -> Nodes:
    """Raises `PreheatError` for a template that is wrong, or uses what is not supported."""
    if len(source) > _LONGEST:
        raise _fault(f"it has more than {_LONGEST:,} characters")
    try:
        nodes, ending = _nodes(_pieces(source), 0)
    except (ValueError, SyntaxError) as error:
        raise _fault("a number or a string in it cannot be read") from error
    if ending:
        raise _fault(f"its “{ending[0]}” belongs to nothing")
    return nodes


def accesses(nodes: Iterable[Node | Operand]) -> Iterator[Access]:
    for node in nodes:
        match node:
            case Block():
                yield from accesses((node.pipeline, *node.body, *node.otherwise))
            case Pipeline():
                yield from accesses(operand for command in node.commands for operand in command)
            case Access():
                yield node
                yield from accesses([node.start])


def field_names(nodes: Nodes) -> set[str]:
    """Returns the fields that a template reads anywhere. Ollama tells its abilities by them."""
    return {field for access in accesses(nodes) for field in access.fields}
