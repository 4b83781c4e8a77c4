from msgspec.structs import replace

from launcher.library import naming
from launcher.library.scanning.stamps import Stamps


def scan_with(scanner, roots):
    """Lists the models under the roots, named as if no name had been given before."""
    listing = scanner.find(roots, Stamps())
    return replace(listing, models=naming.assign(None, listing.models).models)
