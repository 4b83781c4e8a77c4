"""A vision projector, through the engine's mtmd. Importing this loads that library."""

import ctypes
import os
import threading
import weakref
from collections import OrderedDict
from ctypes import c_char_p, c_int32, c_size_t
from typing import Any, NamedTuple

from llama_cpp import mtmd_cpp

from launcher.chat import pictures
from launcher.common.errors import PreheatError
from launcher.models.layout import BATCH_TOKENS, Usage
from launcher.worker.context import Context
from launcher.worker.insides import native
from launcher.worker.insides.errors import failure
from launcher.worker.insides.projector_size import projector_bytes
from launcher.worker.prompts.cached import image_tokens

mtmd: Any = mtmd_cpp
_REMEMBERED_IMAGES = 256
mtmd.mtmd_helper_log_set(native.log.callback, None)


class Tile(NamedTuple):
    """A tile is a part of an image that is encoded on its own."""

    mark: str
    number: int  # among the image's chunks
    cells: int


class ImageLayout(NamedTuple):
    tokens: list[int]
    tiles: dict[int, Tile]  # by their places among the tokens


def _params(device: int | None, threads: int) -> Any:
    params = mtmd.mtmd_context_params_default()
    params.use_gpu, params.device = device is not None, device
    params.n_threads, params.print_timings = threads, False
    return params


def dry_run(path: str, devices: tuple[str, ...]) -> Usage:
    gpus = native.local_gpus()
    native.log.errors.clear()
    if not (total := projector_bytes(path, _params(gpus.get(devices[0]) if devices else None, 1))):
        raise failure()
    weights = min(total, os.path.getsize(path))
    return Usage(weights, 0, total - weights)


class _Chunks:
    """Holds an image, scaled and cut up for the encoder, between the tokens that announce it."""

    def __init__(self, projector: Any, mark: str, image: bytes) -> None:
        self.mark = mark
        self._handle = mtmd.mtmd_input_chunks_init()
        weakref.finalize(self, mtmd.mtmd_input_chunks_free, self._handle)
        width, height, rgb = pictures.pixels(image)
        data = ctypes.cast(c_char_p(rgb), ctypes.POINTER(ctypes.c_uint8))
        bitmaps = (ctypes.c_void_p * 1)(mtmd.mtmd_bitmap_init(width, height, data))
        marker = mtmd.mtmd_default_marker()
        text = mtmd.mtmd_input_text(marker, len(marker), False, True)
        status = mtmd.mtmd_tokenize(projector, self._handle, ctypes.byref(text), bitmaps, 1)
        mtmd.mtmd_bitmap_free(bitmaps[0])
        if status:
            raise PreheatError(
                "The model's projector cannot take an image. Send it in another size.",
                "bad-request",
            )
        count = mtmd.mtmd_input_chunks_size(self._handle)
        self.all = [mtmd.mtmd_input_chunks_get(self._handle, number) for number in range(count)]


class ImageEncoder:
    """Encodes images for a model. Only `layout` may be called beside the batch loop."""

    def __init__(self, context: Context, path: str, identity: str) -> None:
        model = context.model
        self._context = context
        self._identity = identity
        self._lock = threading.Lock()
        self._layouts: OrderedDict[str, ImageLayout] = OrderedDict()
        self._last: _Chunks | None = None  # they are large, so only one image's are kept
        params = _params(next(reversed(model.gpus.values()), None), model.options.threads)
        native.log.errors.clear()
        projector_bytes(path, params)
        self._handle = mtmd.mtmd_init_from_file(path.encode(), model.handle, params)
        if not self._handle:
            error = failure()
            raise PreheatError(
                f"{os.path.basename(path)} did not load. {error.message}", error.code
            )

    def _chunks(self, mark: str, image: bytes) -> _Chunks:
        last = self._last
        if last is None or last.mark != mark:
            last = self._last = _Chunks(self._handle, mark, image)
        return last

    def layout(self, mark: str, image: bytes) -> ImageLayout:
        with self._lock:
            if mark not in self._layouts:
                self._layouts[mark] = self._lay_out(self._chunks(mark, image))
                if len(self._layouts) > _REMEMBERED_IMAGES:
                    self._layouts.popitem(last=False)
            return self._layouts[mark]

    def _lay_out(self, chunks: _Chunks) -> ImageLayout:
        tokens: list[int] = []
        tiles = {}
        for number, chunk in enumerate(chunks.all):
            if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
                count = c_size_t()
                found = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
                tokens += found[: count.value]
                continue
            cells = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
            tiles[len(tokens)] = Tile(chunks.mark, number, cells)
            name = f"{self._identity} {chunks.mark} {number}"
            tokens += image_tokens(name, cells, mtmd.mtmd_input_chunk_get_n_pos(chunk))
        return ImageLayout(tokens, tiles)

    def read(self, tile: Tile, image: bytes, sequence: int, position: int) -> None:
        """Encodes the tile, and adds it to the sequence."""
        chunks, context = self._chunks(tile.mark, image), self._context
        chunk, after = chunks.all[tile.number], c_int32()
        native.log.errors.clear()
        status = mtmd.mtmd_helper_eval_chunk_single(
            self._handle,
            context.handle,
            chunk,
            position,
            sequence,
            BATCH_TOKENS,
            False,
            ctypes.byref(after),
        )
        if status:
            raise failure()
