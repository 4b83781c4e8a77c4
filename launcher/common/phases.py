"""The phases of a wait. Forecasts, measurements and charts all use these names."""

from msgspec import Struct

LOAD_PHASES = ("disk", "pcie", "runtime", "prepare", "warmup")
REQUEST_PHASES = (
    "queue",
    *LOAD_PHASES,
    "grow",
    "restore",
    "prefill_disk",
    "prefill",
)  # together, time to first token
LOAD_ORDER = ("runtime", "disk", "prepare", "pcie", "warmup")  # as they pass on the clock

PHASE_LABELS = {
    "queue": "Queue",
    "disk": "Disk",
    "pcie": "PCIe",
    "runtime": "Runtime",
    "prepare": "Prepare",
    "warmup": "Warm-up",
    "grow": "Grow",
    "restore": "Restore",
    "prefill_disk": "Prompt: disk",
    "prefill": "Prompt",
    "images": "Images",
    "busy": "Busy CPU",
    "off_card": "Off the card",
}
PHASE_MEANINGS = {
    "queue": "Waiting for other requests",
    "disk": "Reading the file from its drive",
    "pcie": "Copying the weights to the graphics card",
    "runtime": "Starting the engine",
    "prepare": "Preparing the vocabulary, weights and buffers",
    "warmup": "A trial run, to wake everything up",
    "grow": "Making the context larger",
    "restore": "Restoring a saved conversation",
    "prefill_disk": "Waiting for the drive to deliver experts while reading the prompt",
    "prefill": "Reading the prompt",
    "images": "Looking at images",
    "busy": "Losing time to other programs that had the CPU",
    "off_card": "Losing time to memory that was off the card, or to a card that was held back",
}


class Fetch(Struct, frozen=True):
    """Counts the fresh memory that other cores faulted in for a load."""

    size: int = 0
    seconds: float = 0.0  # of all those cores together


class LoadTimes(Struct, frozen=True):
    """Times one load, in seconds. `prepare` is kept as three parts, which scale differently."""

    runtime: float = 0.0
    vocabulary: float = 0.0
    disk: float = 0.0  # only the part of the read that nothing else overlapped
    weights: float = 0.0
    pcie: float = 0.0
    context: float = 0.0
    warmup: float = 0.0

    @property
    def phases(self) -> dict[str, float]:
        return {
            "disk": self.disk,
            "pcie": self.pcie,
            "runtime": self.runtime,
            "prepare": self.vocabulary + self.weights + self.context,
            "warmup": self.warmup,
        }

    @property
    def total(self) -> float:
        return sum(self.phases.values())
