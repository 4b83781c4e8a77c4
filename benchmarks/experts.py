"""A mixture of experts that is larger than the free RAM: its cold first token, against the longer
of reading its file and computing its prompt, and against llama-server.

Ballast takes the RAM away, so that the same prompt can also be timed with the whole model in it.
"""

import mmap
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.common import ONE_B, WORK, generated, spread, verdict
from benchmarks.servers import LlamaServer, PreheatServer, Reply, Server, Setup, options_parser
from launcher.common.reading import read_through
from launcher.common.units import MIB, size_text
from launcher.hardware.probe import Hardware
from launcher.hardware.types import DRIVE_CLASSES
from launcher.models.header import read_header
from launcher.worker.experts.usage import ExpertUsage
from tests.support.shapes import mixture

# The experts of Qwen3 30B-A3B, in half as many layers with half as many each.
_SHAPE = mixture(replace(ONE_B, layers=24, vocabulary=8192, quantization="Q8_0"), 768, 64, 4)
# Tied to the loud embeddings, the output would only ever repeat the last token.
_SHAPE = replace(_SHAPE, tensors={**_SHAPE.tensors, "output.weight": (_SHAPE.width, 8192)})
_FREE_SHARE = 0.6  # of the file
_WORDS = 100
_REPLY_TOKENS = 12
_HARDWARE = Hardware()


def _model() -> Path:
    """With noise for weights, attention makes all tokens look alike, and the routers send them to
    the same few experts. Loud embeddings keep them apart."""
    path = generated("mixture", _SHAPE)
    with path.open("rb") as stream:
        header = read_header(stream, path.stat().st_size)
    table = next(tensor for tensor in header.tensors if tensor.name == "token_embd.weight")
    blocks = np.memmap(path, "<f2", "r+", header.data_offset + table.offset, (table.size // 34, 17))
    if blocks[0, 0] != 0.5:
        blocks[:, 0] = 0.5
        blocks.flush()
    return path


def _question(seed: int) -> list[dict[str, str]]:
    chance = random.Random(seed)
    words = ("".join(chance.choices("etaoinshrdlu", k=4)) for _ in range(_WORDS))
    return [{"role": "user", "content": " ".join(words)}]


@contextmanager
def _ballast(leaving: int) -> Iterator[None]:
    size = _HARDWARE.ram().available_bytes - leaving
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE):
        yield


@contextmanager
def _throttled(path: Path, rate: float) -> Iterator[None]:
    """This process and its children, on that file's drive. It needs root, and cgroups of version 1.
    A FUSE mount would take a core, and is far slower than any drive at scattered reads."""
    number = path.stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    device = device.parent if (device / "partition").exists() else device
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = next(line.split(":blkio:/")[1] for line in lines if ":blkio:" in line)
    group = Path("/sys/fs/cgroup/blkio", own, "preheat-benchmark")
    group.mkdir(exist_ok=True)
    limit = f"{(device / 'dev').read_text().strip()} {rate:.0f}"
    (group / "blkio.throttle.read_bps_device").write_text(limit)
    (group / "cgroup.procs").write_text(str(os.getpid()))
    try:
        yield
    finally:
        (group.parent / "cgroup.procs").write_text(str(os.getpid()))
        group.rmdir()


def _make_cold(path: Path, touch_memory: bool) -> None:
    """A virtual machine may hand free memory back to its host. Then the first use of each page
    costs more than reading it did, and a bare read never uses one."""
    assert _HARDWARE.evict([str(path)])
    if touch_memory:
        with _ballast(300 * MIB):
            pass


def _bare_read(path: Path, touch_memory: bool) -> float:
    _make_cold(path, touch_memory)
    started = time.perf_counter()
    sum(read_through([str(path)]))
    return time.perf_counter() - started


def _ask(server: Server, seed: int, *, warm: bool = False, touch_memory: bool = False) -> Reply:
    try:
        if isinstance(server, PreheatServer):
            server.install()
            time.sleep(2)  # for its standby worker
        if warm:
            server.ask([{"role": "user", "content": "Hi"}])
        else:
            _make_cold(server.model, touch_memory)
        return server.ask(_question(seed), _REPLY_TOKENS)
    finally:
        server.stop()


def _spread_of_routers() -> float:
    (notes,) = (WORK / "preheat/cache/experts").iterdir()
    return len(ExpertUsage(str(notes)).scores) / (_SHAPE.layers * _SHAPE.keys["expert_count"])


def main() -> None:
    parser = options_parser(__doc__, ("disk", "sata-ssd"))
    parser.add_argument("--touch-memory", action="store_true", help="before each cold turn")
    options = parser.parse_args()
    setup = Setup(path := _model())
    os.sync()
    # With repacking the peer would need the whole model in RAM.
    peer = LlamaServer(setup, options.llama_server, "--no-repack")
    warm, reads, replies = [], defaultdict(list), defaultdict(list)
    for seed in range(options.rounds):
        warm.append(_ask(PreheatServer(setup), seed, warm=True))
        assert _HARDWARE.evict([str(path)])
        with _ballast(int(path.stat().st_size * _FREE_SHARE)):
            for part in options.parts:
                with (
                    nullcontext() if part == "disk" else _throttled(path, DRIVE_CLASSES[part].rate)
                ):
                    reads[part].append(_bare_read(path, options.touch_memory))
                    for server in (PreheatServer(setup), peer):
                        reply = _ask(server, seed, touch_memory=options.touch_memory)
                        replies[part, server.name].append(reply)
    print(f"{size_text(path.stat().st_size)}, prompts of {warm[0].prompt_tokens} tokens")
    print(f"experts that a prompt used: {_spread_of_routers():.0%}")
    prompts = [reply.ttft for reply in warm]
    print(f"warm prompt, s: {spread(prompts)}; tokens/s: {spread([r.speed for r in warm])}")
    for part in options.parts:
        print(f"\n{part}: bare read, s: {spread(reads[part])}")
        for name in ("Preheat", peer.name):
            first, speed = zip(*((r.ttft, r.speed) for r in replies[part, name]), strict=True)
            print(f"{name}: first token, s: {spread(first)}; tokens/s: {spread(speed)}")
        ours = median(reply.ttft for reply in replies[part, "Preheat"])
        verdict("over the longer", ours / max(median(reads[part]), median(prompts)), at_most=1.2)


if __name__ == "__main__":
    main()
