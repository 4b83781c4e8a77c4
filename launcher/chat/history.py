"""Changes to a conversation that let it fit the context, or be found in the cache."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import takewhile

from launcher.chat.requests import Messages

_STAMP = re.compile(r"(x-anthropic-billing-header:.{0,200}?cch=)\w+")


def with_opening(messages: Messages, system: str, examples: Sequence[dict[str, str]]) -> Messages:
    """A conversation that starts with a system message of its own keeps that one."""
    own = len(list(takewhile(lambda message: message.get("role") == "system", messages)))
    start = messages[:own] or ([{"role": "system", "content": system}] if system else [])
    return [*start, *examples, *messages[own:]]


def without_oldest_turns(messages: Messages, fits: Callable[[Messages], bool]) -> Messages:
    """Drops as few as will do, or else all that may go. System messages and the last one stay.

    What is left starts with a question, as templates want. Within one long turn, the question
    stays and its oldest tool calls go, each with its results.
    """
    roles = [message.get("role") for message in messages]
    questions = [at for at, role in enumerate(roles) if role == "user"]
    last = questions[-1] if questions else -1
    steps = [at for at, role in enumerate(roles) if role == "assistant" and at > last]
    starts = [0, *questions, *steps]

    def kept(start: int) -> Messages:
        return [
            m for at, m in enumerate(messages) if at >= start or at == last or roles[at] == "system"
        ]

    first = bisect_left(starts, True, key=lambda start: fits(kept(start)))
    return kept(starts[min(first, len(starts) - 1)])


def without_billing_stamp(messages: Messages) -> Messages:
    """Claude Code starts its system prompt with a stamp that differs in every request."""
    content = (
        messages[0].get("content") if messages and messages[0].get("role") == "system" else None
    )
    if not (isinstance(content, str) and (stamp := _STAMP.match(content))):
        return messages
    return [{**messages[0], "content": f"{stamp[1]}0{content[stamp.end() :]}"}, *messages[1:]]
