"""A model's images: its projector, loaded when it is first needed, and their places in a prompt."""

from types import ModuleType
from typing import TYPE_CHECKING

from launcher.chat.requests import IMAGE_MARK
from launcher.common.errors import PreheatError
from launcher.worker.context import Context
from launcher.worker.vocabulary import Vocabulary

if TYPE_CHECKING:
    from launcher.worker.projector import ImageEncoder, Tile


def library() -> ModuleType:
    try:
        from launcher.worker import projector
    except (OSError, RuntimeError, AttributeError) as error:
        raise PreheatError(
            "This build of the engine cannot read images. Install the engine again.", "engine"
        ) from error
    return projector


class Images:
    def __init__(self, context: Context, vocabulary: Vocabulary, identity: str) -> None:
        self._context = context
        self._vocabulary = vocabulary
        self._identity = identity
        self.projector: ImageEncoder | None = None

    def open(self) -> None:
        if not (plan := self._context.model.options.projector):
            raise PreheatError(
                "This model cannot read images: it has no projector, or images are turned off for "
                "it. Put its mmproj file beside it, or send text only.",
                "unsupported",
            )
        if not self.projector:
            self.projector = library().ImageEncoder(self._context, plan.path, self._identity)

    def tokenize(self, text: str, images: dict[str, bytes]) -> tuple[list[int], "dict[int, Tile]"]:
        """Returns the tokens, and the tiles by their places among them."""
        assert self.projector
        tokens: list[int] = []
        tiles: dict[int, Tile] = {}
        at = 0
        for mark in IMAGE_MARK.finditer(text):
            if mark[0] in images:
                tokens += self._vocabulary.tokenize(text[at : mark.start()], whole=not at)
                layout = self.projector.layout(mark[0], images[mark[0]])
                tiles |= {len(tokens) + place: tile for place, tile in layout.tiles.items()}
                tokens += layout.tokens
                at = mark.end()
        rest = self._vocabulary.tokenize(text[at:], whole=not at)
        if not rest and tokens and tokens[-1] < 0:  # a reply can only follow a token
            rest = self._vocabulary.tokenize("\n", whole=False)
        return tokens + rest, tiles
