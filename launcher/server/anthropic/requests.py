"""The body of Anthropic's Messages API, and the work that it asks for."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct

from launcher.chat.requests import CheckedSampling, Generate, Sampling
from launcher.server import fields
from launcher.server.errors import unsupported
from launcher.server.fields import Count, InlineImages, Json, Stops, object_in, parts_of, text_in

_NOT_WORDS = ("thinking", "redacted_thinking", "tool_use", "tool_result")


class _Message(Struct):
    role: str
    content: Any = None


class _Thinking(Struct, frozen=True):
    type: str | None = None
    budget_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None


class _ToolChoice(Struct, frozen=True):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


def _words(block: Json, inline_images: InlineImages) -> str:
    kind, source = block.get("type"), block.get("source")
    if kind in ("text", "tool_reference"):
        return text_in(block, "text" if kind == "text" else "tool_name")
    if kind == "search_result":
        return inline_images.joined(
            [text_in(block, "title"), _text_of(block.get("content"), inline_images)]
        )
    if kind not in ("image", "document") or not isinstance(source, dict):
        raise fields.unknown_part(block)
    if kind == "image":
        return inline_images.add(text_in(source, "data") or text_in(source, "url"))
    if source.get("type") not in ("text", "content"):
        raise unsupported("PDF documents", "Send their text.")
    return _text_of(source.get("data") or source.get("content"), inline_images)


def _text_of(content: Any, inline_images: InlineImages, *, in_result: bool = False) -> str:
    read = partial(_words, inline_images=inline_images)
    blocks = (block for block in parts_of(content) if block.get("type") not in _NOT_WORDS)
    return inline_images.joined(map(fields.or_placeholder(read) if in_result else read, blocks))


def _turns(message: _Message, inline_images: InlineImages) -> Iterator[Json]:
    """The results in a user's message are turns of their own."""

    def blocks(kind: str) -> list[Json]:
        return [block for block in parts_of(message.content) if block.get("type") == kind]

    for result in (results := blocks("tool_result")):
        content = _text_of(result.get("content"), inline_images, in_result=True)
        yield {"role": "tool", "content": content, "tool_call_id": text_in(result, "tool_use_id")}
    optional = {
        "reasoning_content": "\n".join(text_in(block, "thinking") for block in blocks("thinking")),
        "tool_calls": [
            fields.earlier_call(text_in(use, "id"), text_in(use, "name"), use.get("input"))
            for use in blocks("tool_use")
        ],
    }
    # Claude Code puts a PDF that a tool has read beside that tool's result.
    content = _text_of(message.content, inline_images, in_result=bool(results))
    if content or not results:
        role = fields.role_of(message.role)
        yield {"role": role, "content": content, **fields.non_empty(optional)}


def _is_hosted(tool: Json) -> bool:
    return "input_schema" not in tool and tool.get("type") not in (None, "custom")


class MessagesRequest(CheckedSampling, frozen=True, kw_only=True):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    model: str = ""
    system: Any = None
    max_tokens: Count | None = None
    stream: bool = False
    stop_sequences: Stops = ""
    tools: list[Json] = []  # noqa: RUF012
    tool_choice: _ToolChoice = _ToolChoice()
    thinking: _Thinking = _Thinking()
    output_config: Json = {}  # noqa: RUF012
    output_format: Json = {}  # noqa: RUF012
    metadata: Json = {}  # noqa: RUF012
    chat_template_kwargs: Json = {}  # noqa: RUF012

    @property
    def hosted_tools(self) -> list[str]:
        return [str(tool["type"]) for tool in self.tools if _is_hosted(tool)]

    def work(self) -> Generate:
        inline_images, choice = InlineImages(), self.tool_choice
        system = _text_of(self.system, inline_images)
        turns = [turn for message in self.messages for turn in _turns(message, inline_images)]
        wanted = object_in(self.output_config, "format") or self.output_format
        switch = self.thinking.type
        mode: Final = "required" if choice.type == "any" or choice.type == "tool" else choice.type
        work = Generate(
            messages=[{"role": "system", "content": system}, *turns] if system else turns,
            images=inline_images.images,
            tools=[fields.tool(t, "input_schema") for t in self.tools if not _is_hosted(t)] or None,
            strict_tools=fields.strict_names(self.tools),
            tool_choice=mode,
            allowed_tools=(choice.name or "",) if choice.type == "tool" else (),
            parallel_calls=not (choice.disable_parallel_tool_use or choice.type == "tool"),
            thinking=None if switch is None else switch != "disabled",
            effort=None if switch == "disabled" else text_in(self.output_config, "effort") or None,
            thinking_budget=self.thinking.budget_tokens,
            json_schema=object_in(wanted, "schema") if wanted else None,
            sampling=self.over(Sampling()),
            max_tokens=self.max_tokens,
            stop=fields.stops(self.stop_sequences),
        )
        return fields.with_template_options(work, self.chat_template_kwargs)
