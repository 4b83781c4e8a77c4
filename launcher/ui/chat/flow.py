"""Cuts streaming Markdown into chunks of bounded size, so that a token redraws only the last."""

from typing import NamedTuple

from markdown_it.token import Token

from launcher.ui.chat.markup import blocks_of

CHUNK_LENGTH = 2000
_CODE_LENGTH = 600  # highlighted text is several times slower to lay out


class Chunk(NamedTuple):
    text: str
    language: str | None = None  # for code, even if it is empty
    continues: bool = False  # the block of code before it


def _last_start(tokens: list[Token]) -> int:
    """Returns the line of the last top-level block, or else of the last list item. 0 if there is
    none."""
    blocks = [token.map[0] for token in tokens if token.map and token.level == 0]
    items = [token.map[0] for token in tokens if token.map and token.type == "list_item_open"]
    return max(blocks, default=0) or max(items, default=0)


def _seam(lines: list[str]) -> int | None:
    """Returns where code can be cut so that a highlighter most likely starts afresh: after a line
    that is in no long string or comment."""
    for at in range(len(lines) - 1, len(lines) // 2, -1):
        code = "".join(lines[:at])
        in_string = any(code.count(quote) % 2 for quote in ('"""', "'''", "`"))
        if not (in_string or code.rfind("/*") > code.rfind("*/")):
            return at
    return None


class Flow:
    """Feed it at most about `CHUNK_LENGTH` at a time. Each fence is a chunk of its own, even in a
    list, and a table that is cut repeats its heading."""

    def __init__(self) -> None:
        self._settled: list[Chunk] = []
        self._tail: list[Chunk] = []
        self._rest = ""
        self._continues = False

    @property
    def chunks(self) -> list[Chunk]:
        return self._settled + self._tail

    def feed(self, text: str) -> None:
        self._rest += text.replace("\r", "")
        while self._settle():
            pass

    def _settle(self) -> bool:
        """Takes one finished chunk off the rest, if there is one."""
        tokens, lines = blocks_of(self._rest), self._rest.split("\n")
        fence = next((token for token in tokens if token.type == "fence"), None)
        if not (fence and fence.map):
            return self._settle_prose(tokens, lines)
        start, end = fence.map
        if start == len(lines) - 1:  # its first line is unfinished, and may yet be inline code
            return self._settle_prose([t for t in tokens if t is not fence], lines)
        if start:
            return self._cut("\n".join(lines[:start]), "\n".join(lines[start:]))
        code = Chunk(fence.content, (fence.info.split() or [""])[0], self._continues)
        closed = fence.content.count("\n") < end - 1 and end < len(lines)
        if closed or end < len(lines) - 1:
            self._settled.append(code)
            self._rest, self._continues = "\n".join(lines[end:]), False
            return True
        content = [line + "\n" for line in fence.content.split("\n")[:-1]]
        cut = _seam(content) if len(self._rest) > _CODE_LENGTH else None
        if not cut and len(self._rest) > CHUNK_LENGTH and content:
            cut = len(content) - 1
        if cut:
            self._settled.append(code._replace(text="".join(content[:cut])))
            self._rest, self._continues = "\n".join([lines[0], *lines[1 + cut :]]), True
            return True
        if len(self._rest) > 2 * CHUNK_LENGTH and len(lines) == 2:  # one endless line
            self._settled.append(code._replace(text=lines[1][:CHUNK_LENGTH]))
            self._rest, self._continues = f"{lines[0]}\n{lines[1][CHUNK_LENGTH:]}", True
            return True
        self._tail = [code]
        return False

    def _settle_prose(self, tokens: list[Token], lines: list[str]) -> bool:
        rest = self._rest
        if len(rest) <= CHUNK_LENGTH:
            self._tail = [Chunk(rest)] if rest.strip() else []
            return False
        if start := _last_start(tokens):
            return self._cut("\n".join(lines[:start]), "\n".join(lines[start:]))
        heading = lines[:2] if tokens and tokens[0].type == "table_open" else []
        if len(lines) > len(heading) + 2 and sum(map(len, heading)) < CHUNK_LENGTH // 2:
            return self._cut("\n".join(lines[:-1]), "\n".join([*heading, lines[-1]]))
        middle = CHUNK_LENGTH // 2
        breaks = (rest.rfind(mark, middle, CHUNK_LENGTH) + len(mark) for mark in (". ", " "))
        at = next((place for place in breaks if place > middle), CHUNK_LENGTH)
        return self._cut(rest[:at], rest[at:])

    def _cut(self, prose: str, rest: str) -> bool:
        if prose.strip():
            self._settled.append(Chunk(prose))
        self._rest = rest
        return True
