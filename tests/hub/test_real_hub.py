"""The starter's repository. Its download is the `starter_file` fixture."""

import pytest

from launcher.common.errors import PreheatError
from launcher.hub.client import HubClient
from launcher.hub.listing import top_level_files
from launcher.hub.offer import STARTER_REPOSITORY
from tests.support.fake_hub import UNREACHABLE


@pytest.fixture(scope="session")
def weights():
    """The listed file, its measured size, and its bytes 8 and 9."""
    try:
        with HubClient() as client:
            file = top_level_files(client, STARTER_REPOSITORY)["model.safetensors"]
            with client.get(file.url, file.path, "8-9") as response:
                return file, client.measure(file.url, file.path)[0], response.read()
    except PreheatError as error:
        if error.code not in UNREACHABLE:
            raise
        pytest.skip(f"The starter's repository cannot be reached: {error.message}")


def test_the_listing_and_a_range_of_the_starter(weights):
    file, size, start_of_table = weights
    assert (file.size, len(file.sha256), start_of_table) == (size, 64, b'{"')
