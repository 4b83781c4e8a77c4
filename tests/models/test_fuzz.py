"""The two parsers of strangers' bytes, in a process that cannot have much memory."""

import subprocess
import sys

import pytest

from launcher.models.synthetic import write_model
from tests.support import shapes

_FUZZ = """
import io, random, resource, sys
import psutil
from launcher.common.errors import PreheatError
from launcher.models.facts import facts_of
from launcher.models.header import read_header
from launcher.hub.reference import parse_reference

good = open(sys.argv[1], "rb").read()
end = read_header(io.BytesIO(good), len(good)).data_offset
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**26,) * 2)
chance, refused = random.Random(0), [0, 0]
link = "https://huggingface.co/owner/repo/resolve/main/a/b-00001-of-00002.gguf?download=true"
for _ in range(int(sys.argv[2])):
    data, at = bytearray(good), chance.choice([chance.randrange(700), chance.randrange(end)])
    data[at : at + 8] = (2 ** chance.randrange(64) - chance.randrange(2)).to_bytes(8, "little")
    size, cut = chance.choice([len(data), 2**40]), chance.randrange(len(link))
    text = link[:cut] + chance.choice("/:@%.[ \\0é") * 2 ** chance.randrange(10) + link[cut:]
    read = lambda: facts_of(read_header(io.BytesIO(data), size), size)
    for index, parse in enumerate((read, lambda: parse_reference(text))):
        try:
            parse()
        except PreheatError:
            refused[index] += 1
print(*refused)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is a Linux resource limit")
def test_mutated_input_is_read_or_refused_within_64_mib(tmp_path):
    path = write_model(tmp_path / "m.gguf", shapes.TINY)
    refused = subprocess.check_output([sys.executable, "-c", _FUZZ, path, "3000"]).split()
    assert [0 < int(count) < 3000 for count in refused] == [True, True]
