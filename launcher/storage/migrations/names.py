"""Finds the names of the first release, which recorded them only in its cached list."""

from pathlib import Path

from msgspec import Struct

from launcher.common.cache import DiskCache

_LISTING_FORMATS = ("1", "2", "3", "4")


class _Row(Struct):
    name: str
    files: tuple[str, ...]


class _Listing(Struct):
    models: tuple[_Row, ...] = ()


def earlier_names(listing_cache: Path) -> dict[str, str]:
    """Returns the names by path, as they were last listed."""
    listings = filter(None, map(DiskCache(listing_cache, _Listing).get, _LISTING_FORMATS))
    return {row.files[0]: row.name for one in listings for row in one.models if row.files}
