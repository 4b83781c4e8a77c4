"""A model with the settings that a request wants, and when a resident can stand in for it."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from launcher.models.layout import EngineOptions
from launcher.models.model import Model
from launcher.models.tuning import Tuning


class Needs(Struct, frozen=True):
    """Holds what a client asks for beyond the model's settings. None is no wish."""

    context: int | None = None
    gpu_layers: int | None = None
    threads: int | None = None
    mmap: bool | None = None
    mlock: bool | None = None

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "Needs":
        """Reads Ollama's options, apart from the context."""
        layers = options.get("num_gpu", -1)
        return cls(
            gpu_layers=layers if layers >= 0 else None,
            threads=options.get("num_thread") or None,
            mmap=options.get("use_mmap"),
            mlock=options.get("use_mlock"),
        )

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Target:
    model: Model
    settings: Tuning = field(default_factory=Tuning)  # the user's
    needs: Needs = field(default_factory=Needs)
    exactly: Tuning | None = None  # in place of both, for a caller that takes nothing else
    text_only: bool = field(default=False, compare=False)  # so a projector can load later
    is_trial: bool = False  # a generated model that measures the machine: it displaces no other

    @property
    def path(self) -> str:
        return self.model.path

    @property
    def identity(self) -> str:
        return self.model.identity

    @property
    def tuning(self) -> Tuning:
        return self.exactly or replace(self.settings, **self.needs.given)

    @property
    def grows(self) -> bool:
        """Says whether its context grows on demand. One that the user set does not."""
        return (self.exactly or self.settings).context is None

    def satisfies(self, wanted: "Target", loaded: EngineOptions | None = None) -> bool:
        """Says whether a worker that was loaded as this can serve a request for `wanted`.

        Once a client has set an option, others can only ask for more of it. So any mix of
        clients settles after a few reloads.
        """
        if wanted.model.projector not in (None, self.model.projector):
            return False
        if wanted.model.adapters != self.model.adapters:
            return False
        if wanted.exactly:
            return wanted.exactly == self.tuning
        facts = self.model.facts
        if wanted.settings != self.settings:
            return False
        if not self.grows and wanted.tuning.context_for(facts) > self.tuning.context_for(facts):
            return False
        present = self._present(loaded)
        return all(
            value == present[name] or self.needs.given.get(name, -1) >= value
            for name, value in wanted.needs.given.items()
            if name != "context"
            and not (name == "gpu_layers" and value >= (present[name] or 0) > self._layers)
        )

    @property
    def _layers(self) -> int:
        return len(self.model.facts.weights.dense)

    def _present(self, loaded: EngineOptions | None) -> dict[str, Any]:
        if loaded is None:
            return asdict(self.tuning)
        return asdict(loaded) | {"gpu_layers": loaded.placement.gpu_layers}

    def joined(self, earlier: "Target | None") -> "Target":
        """Returns what to load in place of `earlier`, so that its clients are still served."""
        if not earlier or self.exactly or earlier.settings != self.settings:
            return self
        needs = self.needs.given
        for name, value in earlier.needs.given.items():
            needs[name] = max(value, needs.get(name, value))
        both = Target(self.model, self.settings, Needs(**needs))
        facts = earlier.model.facts
        context = max(one.tuning.context_for(facts) for one in (self, earlier))
        if both.tuning.context_for(facts) < context:  # the other took the settings' own
            return Target(self.model, self.settings, replace(both.needs, context=context))
        return both
