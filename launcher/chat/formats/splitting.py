"""Chooses the splitter for a reply."""

from launcher.chat.formats.blocks import BlockSplitter
from launcher.chat.formats.calls import CallParser
from launcher.chat.formats.marked import MarkedSplitter
from launcher.chat.formats.stream import Splitter
from launcher.chat.layout import Reading
from launcher.chat.requests import Generate


def splitter(reading: Reading | None, request: Generate) -> Splitter:
    """Without a `reading`, the reply is all text."""
    if reading is None:
        return MarkedSplitter(Reading(starts_in="text"), None, verbatim=True, most_calls=0)
    form, tools = reading.layout.calls, request.callable_tools
    parser = None
    if form and tools and form.shape != "bare":
        parser = CallParser(form, tools, announced=bool(reading.layout.blocks))
    most_calls = None if request.parallel_calls else 1
    if reading.layout.blocks:
        return BlockSplitter(reading, parser, has_tools=bool(tools), most_calls=most_calls)
    verbatim = request.json_schema is not None or request.grammar is not None
    return MarkedSplitter(reading, parser, verbatim=verbatim, most_calls=most_calls)
