"""The key under which the history keeps the loads of one model with the same options."""

from msgspec import defstruct
from msgspec.structs import astuple, replace

from launcher.common.cache import digest
from launcher.models.layout import EngineOptions
from launcher.models.model import Model

# The history's keys are made from the first fields alone, under this name, and must stay valid.
_KEYED_FIELDS = 10
_Keyed = defstruct("EngineOptions", EngineOptions.__struct_fields__[:_KEYED_FIELDS])


def load_key(model: Model, options: EngineOptions) -> str:
    """The same for loads that do the same work."""
    keyed = _Keyed(*astuple(replace(options, files=()))[:_KEYED_FIELDS])
    return digest(model.identity, keyed, *options.files_to_read[len(options.files) :])
