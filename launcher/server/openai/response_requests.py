"""The body of OpenAI's Responses API, and the work that it asks for."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from launcher.chat.requests import CheckedSampling, Generate, Messages, Sampling
from launcher.server import fields
from launcher.server.errors import invalid, unsupported
from launcher.server.fields import Alternatives, Count, InlineImages, Json, text_in
from launcher.server.openai.requests import Format, ToolChoice, tool_choice

# A custom tool takes free text. The model sees a function with this one argument.
CUSTOM_INPUT = "input"
_CUSTOM_SCHEMA = {
    "type": "object",
    "properties": {CUSTOM_INPUT: {"type": "string"}},
    "required": [CUSTOM_INPUT],
}


class _Text(Struct, frozen=True):
    format: Format | None = None


class _Reasoning(Struct, frozen=True):
    effort: str | None = None


def _message(item: Json, inline_images: InlineImages) -> Json:
    kind = item.get("type") or "message"
    if kind == "message":
        role = fields.role_of(text_in(item, "role"))
        return {"role": role, "content": inline_images.text_of(item.get("content"))}
    if kind == "reasoning":
        parts = fields.parts_of(item.get("content") or item.get("summary"))
        thought = "\n".join(text_in(part, "text") for part in parts)
        return {"role": "assistant", "content": "", "reasoning_content": thought}
    if kind in ("function_call", "custom_tool_call"):
        is_custom = kind == "custom_tool_call"
        given = {CUSTOM_INPUT: item.get("input")} if is_custom else item.get("arguments")
        call = fields.earlier_call(text_in(item, "call_id"), text_in(item, "name"), given)
        return {"role": "assistant", "content": "", "tool_calls": [call]}
    if kind in ("function_call_output", "custom_tool_call_output"):
        content = inline_images.text_of(item.get("output"), in_result=True)
        return {"role": "tool", "content": content, "tool_call_id": text_in(item, "call_id")}
    raise unsupported(f"input items of the type “{str(kind)[:40]}”", "Send the items themselves.")


def _turns(items: Messages) -> Messages:
    """A turn's thought, text and calls come as separate items."""
    turns: Messages = []
    for item in items:
        if not (turns and item["role"] == turns[-1]["role"] == "assistant"):
            turns.append(item)
            continue
        for key in ("content", "reasoning_content", "tool_calls"):
            earlier, more = turns[-1].get(key), item.get(key)
            turns[-1][key] = earlier + more if earlier and more else earlier or more
    return turns


class Responding(CheckedSampling, frozen=True, kw_only=True):
    input: str | list[Json]
    model: str = ""
    instructions: str = ""
    stream: bool = False
    max_output_tokens: Count | None = None
    tools: list[Json] = []  # noqa: RUF012
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    include: list[str] = []  # noqa: RUF012
    top_logprobs: Alternatives = 0
    truncation: str = "disabled"
    metadata: Json = {}  # noqa: RUF012
    previous_response_id: str = ""
    conversation: str | Json = ""
    background: bool = False
    user: str = ""

    def offered(self) -> Iterator[Json]:
        """Returns the client's own tools, each with any namespace that it is in."""
        for tool in self.tools:
            is_namespace = tool.get("type") == "namespace"
            inner = fields.parts_of(tool.get("tools")) if is_namespace else [tool]
            for one in inner:
                if one.get("type") in ("function", "custom"):
                    yield one if one is tool else {**one, "namespace": tool.get("name")}

    @property
    def hosted_tools(self) -> list[str]:
        kinds = (str(tool.get("type")) for tool in self.tools)
        return [kind for kind in kinds if kind not in ("function", "custom", "namespace")]

    def work(self) -> Generate:
        if self.previous_response_id or self.conversation or self.background:
            raise unsupported("stored responses", "Send the whole conversation in “input”.")
        inline_images = InlineImages()
        items = [{"content": self.input}] if isinstance(self.input, str) else self.input
        if not items:
            raise invalid("“input” is empty. Send a message.")
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        tools = [
            fields.tool({**one, "parameters": _CUSTOM_SCHEMA} if one["type"] == "custom" else one)
            for one in self.offered()
        ]
        with_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        work = Generate(
            messages=system + _turns([_message(item, inline_images) for item in items]),
            images=inline_images.images,
            tools=tools or None,
            strict_tools=fields.strict_names(self.offered()),
            parallel_calls=self.parallel_tool_calls,
            sampling=self.over(Sampling()),
            max_tokens=self.max_output_tokens,
            json_schema=self.text.format.wanted() if self.text.format else None,
            drops_turns=self.truncation == "auto",
            logprobs=self.top_logprobs if with_logprobs else None,
            **fields.thinking_for(self.reasoning.effort),
        )
        return replace(work, **tool_choice(self.tool_choice))
