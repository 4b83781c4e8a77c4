"""Models to start from, and made-up offers for forecasts that need no network."""

import msgspec

from launcher.common.files import resource
from launcher.common.units import parameters_text, size_text
from launcher.hub.listing import Catalogue
from launcher.hub.offer import Offer, RemoteFile


class Suggestion(msgspec.Struct, frozen=True):
    repository: str
    about: str
    parameters_b: float  # billions
    active_parameters_b: float | None  # of a mixture of experts, for each token
    sizes_gb: dict[str, float]  # decimal, by quantization
    sources: tuple[str, ...]  # where the name and the sizes are published

    @property
    def parameters(self) -> str:
        whole, active = (
            parameters_text(round(count * 1e9)).replace(".0", "") if count else None
            for count in (self.parameters_b, self.active_parameters_b)
        )
        return f"{whole}, {active} active" if active else str(whole)

    def catalogue(self) -> Catalogue:
        """Builds the catalogue without the network, so its offers cannot be downloaded."""
        offers = (sized_offer(round(size * 1e9), label) for label, size in self.sizes_gb.items())
        share = (self.active_parameters_b or self.parameters_b) / self.parameters_b
        return Catalogue(self.repository, tuple(offers), active_share=share)


def suggestions() -> list[Suggestion]:
    return msgspec.json.decode(resource("suggestions.json").read_bytes(), type=list[Suggestion])


def sized_offer(size: int, label: str | None = None) -> Offer:
    name = label or f"A model of {size_text(size)}"
    return Offer("", name, name, (RemoteFile(name, "", size, None, ""),))
