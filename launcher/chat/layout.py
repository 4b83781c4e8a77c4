"""A model's reply format, as the literal text around each part."""

from typing import Literal

from msgspec import Struct

# Stand for a tool's name, an argument's name and a call's id within a marker.
NAME, KEY, ID = "\ue000", "\ue001", "\ue002"


class Arguments(Struct, frozen=True):
    """An argument is `key_open`, a name, then a value between the markers for its kind."""

    key_open: str = ""
    separator: str = ""
    string_open: str = ""
    string_close: str = ""
    other_open: str = ""
    other_close: str = ""
    raw_open: str = ""  # within those of a string that looks like markup, as CDATA is
    raw_close: str = ""
    end: str = ""  # the bracket after a literal's arguments


class Calls(Struct, frozen=True):
    """A section is `section_open`, calls with `separator` between them, and `section_close`.

    A call is `opener`, one of these, and `closer`:
    - json: an object that holds the name and the arguments
    - named: the name, `after_name`, and the arguments as JSON
    - tagged: the name, `after_name`, and each value as text between markers
    - literal: the name, `after_name`, and the arguments as in a programming language
    - bare: the arguments as JSON, for a block whose header has the name
    """

    shape: Literal["json", "named", "tagged", "literal", "bare"]
    section_open: str = ""
    opener: str = ""
    after_name: str = ""
    closer: str = ""
    separator: str = ""
    section_close: str = ""
    parallel: bool = False
    name_key: str = ""  # none if the name is the key of the arguments
    arguments_key: str = ""
    object_open: str = ""  # the object's text before and after the arguments
    object_close: str = ""
    arguments: Arguments = Arguments()


class Blocks(Struct, frozen=True):
    """Describes a reply of several blocks, each with a header that says what it holds."""

    start: str
    header_ends: tuple[str, ...]
    ends: tuple[str, ...]  # the first is for a block that another follows
    call_header: str


class Layout(Struct, frozen=True):
    # Many models think in these tags although their templates do not show it.
    think_open: str = "<think>"
    think_close: str = "</think>"
    thought_ends: tuple[str, ...] = ()  # other markers that close a thought
    lead: str = ""  # before the answer
    noise: tuple[str, ...] = ()  # markers that are no part of an answer
    calls: Calls | None = None
    blocks: Blocks | None = None


class Reading(Struct, frozen=True):
    """Says how to read the reply to one prompt."""

    layout: Layout = Layout()
    starts_in: Literal["nothing", "thought", "text"] = "nothing"
    continues: bool = False  # words that the client sent
    may_think: bool = False
