"""Reads a model of Ollama's store from its manifest, with all of its layers."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from launcher.common.units import MIB
from launcher.models import names
from launcher.models.candidate import Candidate, Notice
from launcher.models.model import OLLAMA, Caveat, Preset
from launcher.models.ollama_options import usable
from launcher.models.projectors import Suitor

T = TypeVar("T")
LAYOUTS = ("manifests-v2", "manifests")  # Ollama prefers the first, for a tag that both have
_PUBLIC_HOSTS = ("registry.ollama.ai", "ollama.com")
_LAYER = "application/vnd.ollama.image."
_RUNNERS = {"llamacpp": 0, "mlx": 2}  # the order among a list's manifests; any other is 1
_HONOURED = {"model", "projector", "system", "params", "messages", "license", "template", "prompt"}
_WITHOUT_EFFECT = {"num_keep", "num_batch", "penalize_newline"}  # on an answer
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
        self.caveats: list[Caveat] = []
        self.blobs: dict[str, list[Path]] = {}
        for layer in manifest.layers or ():
            kind = layer.media_type.partition(";")[0].removeprefix(_LAYER)
            self.blobs.setdefault(kind, []).append(_blob(store, layer))

    def content(self, kind: str, what: str, shape: type[T], otherwise: T) -> T:
        if kind not in self.blobs:
            return otherwise
        try:
            data = _read(self.blobs[kind][-1])
            if shape is str:
                return msgspec.convert(data.decode(), shape)
            return msgspec.json.decode(data, type=shape)
        except _FAULTS:
            self.caveats.append(Caveat(f"Its {what} cannot be read, and is not applied."))
            return otherwise

    def preset(self) -> Preset:
        system = self.content("system", "system prompt", str, "")
        turns = self.content("messages", "list of messages", list[_Message], [])
        given = self.content("params", "list of parameters", dict[str, Any], {})
        options, caveats = usable(given), list(self.caveats)
        if left := sorted(given.keys() - options.keys() - _WITHOUT_EFFECT):
            caveats.append(Caveat(names.printable(f"Not applied: {', '.join(left)[:200]}.")))
        for kind in sorted(self.blobs.keys() - _HONOURED):
            text = {
                "adapter": "Its adapter is not applied, so the base model answers.",
                "draft": "Its drafter is not used.",
            }.get(kind, names.printable(f"Its “{kind[:60]}” layer is not used."))
            caveats.append(Caveat(text, grave=kind == "adapter"))
        licence = self.content("license", "licence", str, "").strip().partition("\n")[0]
        return Preset(
            system=system,
            messages=tuple({"role": turn.role, "content": turn.content} for turn in turns),
            options=options,
            caveats=tuple(caveats),
            license=names.printable(licence.strip()[:100]) or None,
        )


def _config(store: Path, manifest: _Manifest) -> _Config:
    try:
        data = _read(_blob(store, manifest.config)) if manifest.config else b"{}"
        return msgspec.json.decode(data, type=_Config)
    except _FAULTS:
        return _Config()


def tag_of(place: tuple[str, ...]) -> str:
    """`place` is a manifest's path below its layout: host, namespace, model and tag."""
    *owner, model, tag = ("", *place)
    owner = owner[1:]
    if owner and owner[0] in _PUBLIC_HOSTS:
        owner = [] if owner[1:] == ["library"] else owner[1:]
    return names.printable("/".join([*owner, f"{model}:{tag}"]))


def model_of(store: Path, path: Path, tag: str) -> Candidate | Notice | None:
    """None for a model in Ollama's cloud."""
    try:
        manifest = _resolved(store, path)
        layers = _Layers(store, manifest)
    except _FAULTS:
        return Notice(f"Ollama's manifest for {tag} cannot be read. Run “ollama pull {tag}”.")
    config = _config(store, manifest)
    if "model" not in layers.blobs:
        if config.remote_host or not manifest.layers:
            return None
        return Notice(f"Ollama's {tag} is not in the GGUF format, so only Ollama can run it.")
    return Candidate(
        name=tag,
        files=tuple(map(str, dict.fromkeys(layers.blobs["model"]))),
        source=OLLAMA,
        projectors=tuple(Suitor(str(blob), True) for blob in layers.blobs.get("projector", ())),
        origin=tag.rpartition(":")[0] if "/" in tag else "",
        tag=tag,
        preset=layers.preset(),
        go_template=bool(config.renderer or layers.blobs.keys() & {"template", "prompt"}),
    )
