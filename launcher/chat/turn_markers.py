"""Finds the markers with which a template opens and closes turns, calls and their results."""

import re
from contextlib import suppress
from functools import cached_property

from launcher.chat.formats import probes
from launcher.chat.formats.probes import ANSWER, ASKED, QUESTION, RESULT, turn
from launcher.chat.requests import Generate
from launcher.chat.template import Template
from launcher.common.errors import PreheatError

BRACKET = re.compile(r"[<>\[\]\u3008]")  # every marker has one, unless it is made of words
# Of a tag with attributes, such as <function=name>, this takes the part that never changes.
_TAG = re.compile(r"</?[^<>\s=/]{1,60}[>= ]|\[/?[A-Z][A-Z_ ]{1,40}\]")
_SYSTEM = "PhSystem"
_WORDS = re.compile(f"{_SYSTEM}|{QUESTION}|{ANSWER}")
# From the last mention of a tool's name to its argument. Tags there are often ordinary XML.
_WITHIN_A_CALL = re.compile(f"{probes.FIRST}((?!{probes.FIRST}).)*{probes.TEXT}", re.DOTALL)
_TAG_WITH_A_BAR = re.compile(r"</?[|\uff5c][^<>\s]{1,60}>|<[^<>\s]{1,60}\|>")  # is never ordinary
_HEADING = re.compile(r'[^{"]*:|[#@].*')  # and not the start of a JSON value
_SYSTEM_TAG = re.compile("sys|developer", re.IGNORECASE)


def _rendered(template: Template, request: Generate) -> str:
    with suppress(PreheatError):
        return template.render(request).text
    return ""


def _name(tag: str) -> str:
    return tag.strip("<>[]/= ")


class TurnMarkers:
    """Learns them from made-up conversations, in which all else is the template's own text."""

    def __init__(self, template: Template, go_template: str | None) -> None:
        self._template = template
        self._go_template = go_template
        messages = [turn("system", _SYSTEM), ASKED, turn("assistant", ANSWER), ASKED]
        self._chat = _rendered(template, Generate(messages=messages, go_template=go_template))

    def in_words(self) -> set[str]:
        """Returns markers such as “### Instruction:”, for a template that has no tags for turns."""
        before_answer = self._chat.partition(ANSWER)[0].rpartition(QUESTION)[2]
        if BRACKET.search(before_answer):
            return set()
        before_result = self._with_tools.rpartition(RESULT)[0].rpartition(QUESTION)[2]
        texts = (_TAG.sub("\n", text).strip() for text in _WORDS.split(self._chat))
        last_lines = (text.rpartition("\n")[2] for text in (*texts, before_result.strip()))
        return set(filter(_HEADING.fullmatch, last_lines))

    def in_brackets(self, added_tokens: frozenset[str]) -> set[str]:
        """Returns the template's tags, and those of `added_tokens` that it writes."""
        preamble, *between_turns = _WORDS.split(self._chat)
        with_tools = self._with_tools
        tool_turns = with_tools.rpartition(QUESTION)[2]
        structure = "\n".join([*between_turns, _WITHIN_A_CALL.sub("\n", tool_turns)])
        # The preamble may hold a default system prompt, whose tags are only words.
        tags = {*_TAG.findall(structure), *filter(_SYSTEM_TAG.search, _TAG.findall(preamble))}
        opened = {_name(tag) for tag in tags if tag[1] != "/"}
        written = self._chat + tool_turns
        tokens = {token for token in added_tokens if BRACKET.search(token) and token in written}
        barred = set(_TAG_WITH_A_BAR.findall(self._chat + with_tools))
        return tokens | barred | {tag for tag in tags if _name(tag) in opened}

    @cached_property
    def _with_tools(self) -> str:
        messages = [
            ASKED,
            turn("assistant", tool_calls=[probes.call()]),
            turn("tool", RESULT, tool_call_id=probes.CALL_ID),
        ]
        request = Generate(
            messages=messages, tools=probes.TOOLS, drops_tools=True, go_template=self._go_template
        )
        return _rendered(self._template, request)
