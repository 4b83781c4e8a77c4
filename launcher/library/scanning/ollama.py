"""Reads a model of Ollama's store from its manifest, with all of its layers."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from launcher.common.units import MIB
from launcher.library.scanning.candidate import Candidate, Notice
from launcher.models import names
from launcher.models.model import OLLAMA, Caveat, Preset
from launcher.models.ollama_options import read_parameters
from launcher.models.ollama_prompting import Prompting
from launcher.models.projectors import ProjectorCandidate

T = TypeVar("T")
LAYOUTS = ("manifests-v2", "manifests")  # Ollama prefers the first, for a tag that both have
_PUBLIC_HOSTS = ("registry.ollama.ai", "ollama.com")
_LAYER = "application/vnd.ollama.image."
_RUNNERS = {"llamacpp": 0, "mlx": 2}  # the order among a list's manifests; any other is 1
_USED = {"model", "adapter", "projector", "system", "params", "messages", "license", "template"}
_ROUTINE = {"num_keep", "num_batch", "penalize_newline"}  # unused, and not worth a note
_LARGEST_TEXT = MIB
_FAULTS = (OSError, ValueError, RecursionError, msgspec.DecodeError)


class _Layer(msgspec.Struct, rename="camel"):
    digest: str
    media_type: str = ""
    runner: str = ""


class _Manifest(msgspec.Struct):
    config: _Layer | None = None
    layers: list[_Layer] | None = None
    manifests: list[_Layer] | None = None  # a list has one for each of Ollama's engines


class _Config(msgspec.Struct):
    renderer: str = ""
    parser: str = ""
    model_family: str = ""
    remote_host: str = ""


class _Message(msgspec.Struct):
    role: str
    content: str = ""


def _read(path: Path) -> bytes:
    if not path.is_file() or path.stat().st_size > _LARGEST_TEXT:
        raise ValueError(f"{path} is not a small file")
    return path.read_bytes()


def _blob(store: Path, layer: _Layer) -> Path:
    if not re.fullmatch("sha256[:-][0-9a-f]+", layer.digest):
        raise ValueError(f"{layer.digest} is not a digest")
    return store / "blobs" / layer.digest.replace(":", "-")


def _resolved(store: Path, path: Path) -> _Manifest:
    manifest = msgspec.json.decode(_read(path), type=_Manifest)
    if not manifest.manifests:
        return manifest
    ranked = sorted(manifest.manifests, key=lambda child: _RUNNERS.get(child.runner, 1))
    here = [blob for child in ranked if (blob := _blob(store, child)).exists()]
    return msgspec.json.decode(_read((here or [_blob(store, ranked[0])])[0]), type=_Manifest)


class _Layers:
    def __init__(self, store: Path, manifest: _Manifest) -> None:
        self._unreadable: list[str] = []
        self.blobs: dict[str, list[Path]] = {}
        for layer in manifest.layers or ():
            kind = layer.media_type.partition(";")[0].removeprefix(_LAYER)
            kind = "template" if kind == "prompt" else kind  # its older name
            self.blobs.setdefault(kind, []).append(_blob(store, layer))
        if manifest.config:
            self.blobs["config"] = [_blob(store, manifest.config)]

    def paths(self, kind: str) -> tuple[str, ...]:
        return tuple(map(str, self.blobs.get(kind, ())))

    def content(self, kind: str, what: str | None, shape: type[T], otherwise: T) -> T:
        """`what` names a layer that the model must not answer without."""
        if kind not in self.blobs:
            return otherwise
        try:
            data = _read(self.blobs[kind][-1])
            if shape is str:
                return msgspec.convert(data.decode(), shape)
            return msgspec.json.decode(data, type=shape)
        except _FAULTS:
            if what:
                self._unreadable.append(what)
            return otherwise

    def prompting(self, config: _Config) -> Prompting:
        template = self.content("template", "template", str, "")
        is_harmony = config.model_family in ("gptoss", "gpt-oss") and "<|start|>" in template
        has_parser = bool(config.parser) or is_harmony
        return Prompting(template, names.printable(config.renderer[:60]), has_parser)

    def preset(self, tag: str) -> Preset:
        """Call it last: its refusal covers every layer that could not be read."""
        system = self.content("system", "system prompt", str, "")
        turns = self.content("messages", "list of messages", list[_Message], [])
        given = self.content("params", "list of parameters", dict[str, Any], {})
        options, malformed = read_parameters(given)
        unreadable = [*self._unreadable, *(f"parameter {name}" for name in malformed)]
        refusal = None
        if unreadable:
            refusal = (
                f"Its {unreadable[0]} cannot be read. Run “ollama pull {tag}”, or create it again."
            )
        # Ollama's answers depend on none of these either.
        unused = [f"its “{kind}” layer" for kind in sorted(self.blobs.keys() - _USED - {"config"})]
        unused += sorted(given.keys() - options.keys() - {*malformed, *_ROUTINE})
        note = names.printable(f"Not used, with no effect on answers: {', '.join(unused)[:200]}.")
        licence = self.content("license", None, str, "").strip().partition("\n")[0]
        return Preset(
            system=system,
            messages=tuple({"role": turn.role, "content": turn.content} for turn in turns),
            options=options,
            caveats=(Caveat(note, grave=False),) if unused else (),
            refusal=refusal,
            license=names.printable(licence.strip()[:100]) or None,
        )


def tag_of(place: tuple[str, ...]) -> str:
    """`place` is a manifest's path below its layout: host, namespace, model and tag."""
    *owner, model, tag = ("", *place)
    owner = owner[1:]
    if owner and owner[0] in _PUBLIC_HOSTS:
        owner = [] if owner[1:] == ["library"] else owner[1:]
    return names.printable("/".join([*owner, f"{model}:{tag}"]))


def model_of(store: Path, path: Path, tag: str) -> Candidate | Notice | None:
    """Returns None for a model in Ollama's cloud."""
    try:
        manifest = _resolved(store, path)
        layers = _Layers(store, manifest)
    except _FAULTS:
        return Notice(f"Ollama's manifest for {tag} cannot be read. Run “ollama pull {tag}”.")
    config = layers.content("config", "configuration", _Config, _Config())
    if "model" not in layers.blobs:
        if config.remote_host or not manifest.layers:
            return None
        return Notice(f"Ollama's {tag} is not in the GGUF format, so only Ollama can run it.")
    prompting = layers.prompting(config)
    return Candidate(
        name=tag,
        files=tuple(dict.fromkeys(layers.paths("model"))),
        source=OLLAMA,
        projectors=tuple(ProjectorCandidate(path, "certain") for path in layers.paths("projector")),
        origin=tag.rpartition(":")[0] if "/" in tag else "",
        tag=tag,
        preset=layers.preset(tag),
        adapters=layers.paths("adapter"),
        prompting=prompting,
    )
