"""What one template takes, found by trying. Each answer is looked for when it is first needed."""

import json
import re
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from launcher.chat import reshaping, sandbox
from launcher.chat.formats import probes
from launcher.chat.formats.conventions import convention_of, in_words
from launcher.chat.formats.derive import Derivation
from launcher.chat.formats.probes import ANSWER, ASKED, QUESTION, RESULT, THOUGHT, turn
from launcher.chat.requests import Messages, Tools

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_AS_BLOCK = "a block of the content"


class Dialect:
    """`values` are the template's variables beside the messages and the tools."""

    def __init__(self, source: str, values: dict[str, Any], *, with_tools: bool) -> None:
        self._source = source
        self._values = values
        self._tools = probes.TOOLS if with_tools else None

    # Trying.

    def _run(self, messages: Messages, tools: Tools | None, prompt: bool) -> str:
        values = {**self._values, "messages": messages, "add_generation_prompt": prompt}
        if "datetime" in self._source:  # Firefunction's names
            values |= {"datetime": time.strftime("%b %d %Y"), "functions": json.dumps(tools or [])}
        return sandbox.render(self._source, values | ({"tools": tools} if tools else {}))

    def _raw(self, *messages: dict[str, Any]) -> str:
        try:
            return self._run(list(messages), self._tools, messages[-1]["role"] != "assistant")
        except sandbox.RefusalError:
            return ""

    def _try(self, messages: Messages, tools: Tools | None, prompt: bool) -> str:
        try:
            return self._run(self._spelled(messages), tools, prompt)
        except sandbox.RefusalError:
            return ""

    def _keeps(self, *roles: str) -> bool:
        words = [f"{QUESTION}{letter}" for letter in "ABCDEFGH"[: len(roles)]]
        text = self._try(list(map(turn, roles, words)), self._tools, True)
        return all(word in text for word in words)

    def _with_calls(self, *calls: dict[str, Any]) -> str:
        """Returns what follows the question when they have been answered."""
        results = [
            turn("tool", RESULT, tool_call_id=call["id"], name=call["function"]["name"])
            for call in calls
        ]
        messages = [ASKED, turn("assistant", tool_calls=list(calls)), *results]
        return self._try(messages, self._tools, True).rpartition(QUESTION)[2]

    # How it wants a message spelled.

    @cached_property
    def _wants_parts(self) -> bool:
        parts = {"role": "user", "content": [{"type": "text", "text": QUESTION}]}
        return QUESTION not in self._raw(ASKED) and QUESTION in self._raw(parts)

    @cached_property
    def _reasoning_key(self) -> str | None:
        for key in (*_REASONING_KEYS, _AS_BLOCK):
            if (key if key != _AS_BLOCK else "thinking") not in self._source:
                continue
            said = turn("assistant", ANSWER, reasoning_content=THOUGHT)
            calling = {**said, "content": "", "tool_calls": [probes.call()]}
            for message in (said, calling):
                text = self._raw(self._spell(ASKED, None), self._spell(message, key))
                if THOUGHT in text and not re.search(f"['\"]{THOUGHT}", text):  # merely printed
                    return key
        return None

    @cached_property
    def _needs_reasoning(self) -> bool:
        return not self._raw(*(self._spell(m, None) for m in (ASKED, turn("assistant", ANSWER))))

    @cached_property
    def _wants_arguments_as_text(self) -> bool:
        def shows(arguments: Any) -> bool:
            calling = turn("assistant", tool_calls=[probes.call(arguments=arguments)])
            text = self._raw(ASKED, calling | {"reasoning_content": ""}).rpartition(QUESTION)[2]
            return probes.TEXT in text and str(probes.ARGUMENTS) not in text

        return not shows(probes.ARGUMENTS) and shows(json.dumps(probes.ARGUMENTS))

    def _spell(self, message: dict[str, Any], reasoning_key: str | None) -> dict[str, Any]:
        spelled = {k: v for k, v in message.items() if v and k != "reasoning_content"}
        spelled["content"], reasoning = message["content"], message.get("reasoning_content") or ""
        blocks = reasoning_key == _AS_BLOCK and reasoning
        if self._wants_parts or blocks:
            thought = [{"type": "thinking", "thinking": reasoning}] if blocks else []
            spelled["content"] = [*thought, {"type": "text", "text": message["content"]}]
        if reasoning_key in _REASONING_KEYS:
            spelled[reasoning_key] = reasoning
        if "tool_calls" in spelled and self._wants_arguments_as_text:
            spelled["tool_calls"] = list(map(_with_arguments_as_text, spelled["tool_calls"]))
        return spelled

    def _spelled(self, messages: Messages) -> Messages:
        def key(message: dict[str, Any]) -> str | None:
            if message["role"] != "assistant":
                return None
            wanted = message.get("reasoning_content") or self._needs_reasoning
            return self._reasoning_key if wanted else None

        return [self._spell(message, key(message)) for message in messages]

    # What it can hold.

    @cached_property
    def _takes_system(self) -> bool:
        return self._keeps("system", "user")

    @cached_property
    def _takes_system_anywhere(self) -> bool:
        return self._keeps("system", "system", "user", "assistant", "system", "user")

    @cached_property
    def _takes_any_order(self) -> bool:
        return self._keeps("assistant", "user", "user", "assistant", "assistant", "user")

    @cached_property
    def _one_call(self) -> str:
        return self._with_calls(probes.call())

    @cached_property
    def _writes_calls(self) -> bool:
        calling = turn("assistant", tool_calls=[probes.call()])
        text = self._try([ASKED, calling], self._tools, False) + self._one_call
        return probes.TEXT in text

    @cached_property
    def _writes_several_calls(self) -> bool:
        return self._with_calls(probes.call(), probes.call(probes.SECOND)).count(probes.TEXT) >= 4

    @cached_property
    def _new_id(self) -> Callable[[str, str, int], str] | None:
        if not self._writes_calls:
            return None
        if probes.FIRST not in self._one_call and probes.CALL_ID in self._one_call:
            return reshaping.named_id  # the id is all that names the tool
        long = self._with_calls(probes.call() | {"id": "call_0123456789abcdef"})
        return None if long else reshaping.short_id

    @cached_property
    def _lists_tools(self) -> bool:
        return probes.FIRST in self._try([ASKED], probes.TOOLS, True)

    @cached_property
    def derivation(self) -> Derivation:
        def render(messages: Messages, tools: Tools | None, prompt: bool) -> str:
            if tools and self._new_id is reshaping.named_id:
                messages = reshaping.with_ids(messages, reshaping.named_id)
            return self._try(messages, tools, prompt)

        lacks_calls = self._tools and not self._writes_calls
        convention = convention_of(self._source) if lacks_calls else None
        return Derivation(render, self._source, self._tools, convention)

    # Rendering.

    def _with_tool_turns(self, messages: Messages) -> Messages:
        messages = reshaping.with_linked_results(messages)
        if not self._writes_calls:
            write = convention_of(self._source) or in_words
            messages = reshaping.with_calls_as_text(messages, write)
        elif not self._writes_several_calls:
            messages = reshaping.with_one_call_a_turn(messages)
        if RESULT not in self._one_call:
            messages = reshaping.with_results_as_text(messages)
        return reshaping.with_ids(messages, self._new_id) if self._new_id else messages

    def _fitted(self, messages: Messages, tools: Tools | None) -> Messages:
        if any(m["role"] == "tool" or m.get("tool_calls") for m in messages):
            messages = self._with_tool_turns(messages)
        if tools and not self._lists_tools:
            example = self.derivation.reply_with([probes.call("tool_name", {"argument": "value"})])
            messages = reshaping.with_tools_in_words(messages, tools, example)
        systems = [at for at, message in enumerate(messages) if message["role"] == "system"]
        if systems and not (self._takes_system and (systems == [0] or self._takes_system_anywhere)):
            messages = reshaping.with_one_system_message(messages, keep=self._takes_system)
        alternating = reshaping.alternating(messages)
        return messages if alternating == messages or self._takes_any_order else alternating

    def _attempts(
        self, messages: Messages, tools: Tools | None
    ) -> Iterator[tuple[Messages, Tools | None]]:
        """Yields ever plainer conversations, for what no trial has foreseen."""
        yield messages, reshaping.completed(tools or [])
        tools = reshaping.completed(tools or [], thoroughly=True)
        messages = reshaping.alternating(messages)
        yield messages, tools
        messages = reshaping.alternating(reshaping.without_reasoning(messages))
        yield messages, tools
        messages = reshaping.with_results_as_text(reshaping.with_calls_as_text(messages, in_words))
        yield reshaping.alternating(reshaping.with_one_system_message(messages, keep=False)), tools

    def prompt(self, messages: Messages, tools: Tools | None) -> str:
        refusals = []
        for fitted, offered in self._attempts(self._fitted(messages, tools), tools):
            try:
                return self._run(self._spelled(fitted), offered, True)
            except sandbox.RefusalError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    @cached_property
    def works(self) -> bool:
        return bool(self._try([ASKED], self._tools, True))


def _with_arguments_as_text(call: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return {**call, "function": {**call["function"], "arguments": text}}
