import os
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import launcher
from launcher.common import parsing, units
from launcher.common.errors import PreheatError
from launcher.common.markers import split_at_marker
from launcher.hardware.types import Link


@pytest.mark.parametrize(
    "text", ["32k", "32K", "32,768", "32.768", "32 768", " 32768 ", "'32k'", "32k tokens"]
)
def test_context_as_people_type_it(text):
    assert parsing.parse_context(text) == 32768


@pytest.mark.parametrize(
    "text", ["12 GB", "12GiB", "12g", "12", "12,0 gb", "12288 MiB", "12,288 MB"]
)
def test_a_card_is_binary_whatever_the_box_says(text):
    assert parsing.parse_size(text, memory=True) == 12 * 1024**3


def test_a_file_is_decimal_unless_it_says_otherwise():
    assert parsing.parse_size("4,92 GB", memory=False) == 4_920_000_000
    assert parsing.parse_size("1 GiB", memory=False) == 1024**3


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1,5h", 5400), ("5 min", 300), ("5m", 300), ("1h30m", 5400), ("0s", 0), ("Never", None)],
)
def test_durations(text, seconds):
    assert parsing.parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parsing.parse_duration, "5", "with its unit"),
        (parsing.parse_duration, "-5m", "not a length"),
        (parsing.parse_context, "0", "out of range"),
        (parsing.parse_context, "lots", "not a context"),
        (parsing.parse_port, "70000", "not a port"),
        (Link.parse, "4x3", "not a PCIe link"),
    ],
)
def test_a_refusal_names_the_cause(parse, text, cause):
    with pytest.raises(PreheatError, match=cause):
        parse(text)


FIELDS = {
    "context": parsing.parse_context,
    "card": lambda text: parsing.parse_size(text, memory=True) / 1024**2,
    "idle": parsing.parse_duration,
    "share": lambda text: parsing.parse_number(text, "a share", 0, 2),
    "port": parsing.parse_port,
}


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    ("field", "text", "meant"),
    [
        ("context", "1,5k", 1536),
        ("context", "8,192", 8192),
        ("context", "1,500k", None),
        ("card", "1,500 GB", 1536),
        ("card", "1,500 MB", 1500),
        ("idle", "1,500 s", None),
        ("idle", "0,500 h", 1800),
        ("share", "1,125", 1.125),
        ("port", "11,435", 11435),
    ],
)
def test_every_field_reads_a_separator_as_meant_or_calls_it_ambiguous(field, text, meant, mark):
    if meant is None:
        with pytest.raises(PreheatError, match=r"ambiguous.*Type 1\.5 or 1500"):
            FIELDS[field](text.replace(",", mark))
    else:
        assert FIELDS[field](text.replace(",", mark)) == meant


@pytest.mark.parametrize(
    ("seconds", "measured", "forecast"),
    [(0.0473, "47 ms", "50 ms"), (0.473, "470 ms", "0.5 s"), (47.3, "47 s", "45 s")],
)
def test_a_time_has_no_more_digits_than_are_known(seconds, measured, forecast):
    assert (units.seconds_text(seconds), units.about_text(seconds)) == (measured, forecast)


def test_paths_as_people_paste_them(home):
    wanted = home / "my models"
    for text in (f'"{wanted}"', f" “{wanted}” ", f"~{os.sep}my models", wanted.as_uri()):
        assert parsing.parse_path(text) == wanted


@given(st.text("0123456789 ,.kKmhsGBi-_'٣²e", max_size=24))
def test_any_text_gives_a_value_in_range_or_a_named_error(text):
    for parse in (
        parsing.parse_context,
        parsing.parse_duration,
        lambda t: parsing.parse_size(t, memory=True),
    ):
        try:
            assert (parse(text) or 0) >= 0
        except PreheatError as error:
            assert error.message.endswith(".")


@given(st.integers(0, parsing.MAX_IDLE_SECONDS))
def test_a_duration_reads_back(seconds):
    assert parsing.parse_duration(units.duration_text(seconds)) == seconds


def test_unknown_is_never_shown_as_zero():
    shown = (
        units.size_text,
        units.seconds_text,
        units.rate_text,
        units.speed_text,
        units.parameters_text,
    )
    assert {show(None) for show in shown} == {"unknown"}


@given(
    st.lists(st.text("abc", max_size=3)),
    st.lists(st.text("abc", min_size=1, max_size=3), max_size=1),
)
def test_a_marker_is_found_however_the_text_is_cut(pieces, markers):
    passed, held, found = "", "", False
    for piece in pieces:
        if not found:
            safe, held, found = split_at_marker(held + piece, markers)
            passed += safe
    whole = "".join(pieces)
    assert passed + ("" if found else held) == (
        whole.partition(markers[0])[0] if markers else whole
    )


def test_the_engine_version_is_the_pinned_one():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))[
        "project"
    ]
    assert f"llama-cpp-python=={launcher.ENGINE_VERSION}" in project["dependencies"]
