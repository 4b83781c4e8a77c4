import io
import struct
import tracemalloc

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.common.errors import PreheatError
from launcher.common.units import MIB
from launcher.models.facts import facts_of
from launcher.models.header import Array, read_header
from launcher.models.synthetic import write_model
from tests.support import shapes


class Trickle(io.BytesIO):
    """A source that hands over a few bytes at a time, as a network does."""

    def read(self, size):
        return super().read(min(size, 7))


class Zeros:
    def __init__(self, start):
        self._start = start

    def read(self, size):
        start, self._start = self._start, b""
        return start or bytes(size)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("header") / "m.gguf", shapes.TINY).read_bytes()


def one_value(value, tensors=0, keys=1):
    return b"GGUF" + struct.pack("<IQQQ", 3, tensors, keys, 1) + b"k" + value


@pytest.mark.parametrize(
    "shape",
    [shapes.TINY, shapes.MIXTURE, shapes.HYBRID, shapes.EMBEDDING],
    ids=lambda s: s.architecture,
)
def test_it_agrees_with_the_reference_reader(tmp_path, shape):
    path = write_model(tmp_path / "m.gguf", shape)
    header, reference = (
        read_header(io.BytesIO(path.read_bytes()), path.stat().st_size),
        gguf.GGUFReader(path),
    )
    expected = {
        name: field.contents()
        for name, field in reference.fields.items()
        if not name.startswith("GGUF.")
    }
    assert header.metadata == {
        k: Array(len(v), any(isinstance(item, str) for item in v)) if isinstance(v, list) else v
        for k, v in expected.items()
    }
    assert [
        (t.name, list(t.shape), t.type_name, header.data_offset + t.offset, t.size)
        for t in header.tensors
    ] == [
        (t.name, t.shape.tolist(), t.tensor_type.name, t.data_offset, t.n_bytes)
        for t in reference.tensors
    ]


def test_any_byte_source_gives_the_same_header(sample):
    assert read_header(Trickle(sample), len(sample)) == read_header(io.BytesIO(sample), len(sample))


@pytest.mark.parametrize(
    "start",
    [
        one_value(b"", tensors=2**60),
        one_value(b"", keys=2**60),
        one_value(struct.pack("<IQ", 8, 2**40)),
        one_value(struct.pack("<IIQ", 9, 8, 2**40)),
        one_value(struct.pack("<IIQ", 9, 4, 2**62)),
        one_value(struct.pack("<IIQQ", 9, 8, 2, 2**63)),
        one_value(struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 5000),
        one_value(struct.pack("<IIQ", 9, 9, 2**30)),
        one_value(struct.pack("<I", 99)),
    ],
    ids=["tensors", "keys", "string", "strings", "numbers", "token", "nesting", "arrays", "type"],
)
def test_absurd_claims_are_refused_in_bounded_memory_even_in_a_huge_file(start):
    tracemalloc.start()
    try:
        with pytest.raises(PreheatError, match="damaged"):
            read_header(Zeros(start), 2**45)
        assert tracemalloc.get_traced_memory()[1] < 2 * MIB
    finally:
        tracemalloc.stop()


@given(st.data())
def test_a_file_cut_anywhere_is_named_as_cut(sample, data):
    needed = read_header(io.BytesIO(sample), len(sample)).file_size
    length = data.draw(st.integers(4, 16_000) | st.integers(4, needed - 1))
    with pytest.raises(PreheatError, match="cut"):
        facts_of(read_header(io.BytesIO(sample[:length]), length), length)


@given(
    st.lists(
        st.tuples(
            st.integers(0, 700) | st.integers(10_000, 14_000), st.binary(min_size=1, max_size=8)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_corruption_gives_facts_or_a_named_error(sample, changes):
    data = bytearray(sample)
    for at, new in changes:
        data[at : at + len(new)] = new
    try:
        assert facts_of(read_header(io.BytesIO(data), len(data)), len(data)).weights.total >= 0
    except PreheatError as error:
        assert error.code == "bad-file"
