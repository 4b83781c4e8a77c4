"""The bodies of OpenAI's completions, and the work that each asks for."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from launcher.chat.requests import CheckedSampling, Generate, Int32, Sampling
from launcher.server import fields
from launcher.server.errors import invalid, unsupported
from launcher.server.fields import (
    Alternatives,
    ChatMessage,
    Count,
    InlineImages,
    Json,
    Stops,
    object_in,
)

MAX_GRAMMAR_LENGTH = 256 * 1024
ToolChoice = Literal["auto", "none", "required"] | Json


class _StreamOptions(Struct):
    include_usage: bool | None = None


class Format(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: Json | None = None
    schema: Json | None = None

    def wanted(self) -> Json | None:
        schema = (self.json_schema or {}).get("schema", self.schema)
        if self.type == "text":
            return None
        if self.type == "json_object" and schema is None:
            return {"type": "object"}
        if not isinstance(schema, dict):
            raise invalid("The format is “json_schema”, but has no “schema”. Put the schema there.")
        return schema


def tool_choice(choice: ToolChoice) -> Json:
    """Returns the choice as fields of a `Generate`. The Responses API has the same with one level
    less."""
    if isinstance(choice, str):
        return {"tool_choice": choice}

    def name(tool: Any) -> str:
        return str(tool.get("name") or object_in(tool, "function").get("name"))

    if choice.get("type") != "allowed_tools":
        return {
            "tool_choice": "required",
            "allowed_tools": (name(choice),),
            "parallel_calls": False,
        }
    allowed = object_in(choice, "allowed_tools") or choice
    names = tuple(map(name, fields.parts_of(allowed.get("tools"))))
    if allowed.get("mode") == "required":
        return {"tool_choice": "required", "allowed_tools": names}
    return {"tool_choice": "auto" if names else "none", "allowed_tools": names}


class Completion(CheckedSampling, frozen=True, kw_only=True):
    model: str = ""
    stream: bool = False
    stream_options: _StreamOptions | None = None
    stop: Stops = ""
    max_tokens: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None  # -1 is no limit
    max_completion_tokens: Count | None = None
    response_format: Format | None = None
    json_schema: Json | None = None
    grammar: Annotated[str, Meta(max_length=MAX_GRAMMAR_LENGTH)] = ""
    n: int = 1
    user: str = ""

    def _common(self) -> Generate:
        if self.n != 1:
            raise unsupported("more than one choice (“n”)", "Send one request for each.")
        schema = self._schema()
        if self.grammar and schema is not None:
            raise invalid("The request has both a “grammar” and a JSON schema. Send only one.")
        if self.ignore_eos and (self.grammar or schema is not None):
            raise invalid("A reply under a grammar or a schema must end. Leave “ignore_eos” out.")
        limit = self.max_completion_tokens or self.max_tokens
        if limit == 0:
            raise invalid("“max_tokens” is 0. Ask for at least one token.")
        return Generate(
            sampling=self.over(Sampling()),
            max_tokens=None if limit == -1 else limit,
            stop=fields.stops(self.stop),
            json_schema=schema,
            grammar=self.grammar or None,
        )

    def _schema(self) -> Json | None:
        """llama-server takes one at the top level too, where an empty one means any object."""
        wanted = self.response_format.wanted() if self.response_format else None
        if self.json_schema is None:
            return wanted
        if wanted not in (None, self.json_schema, {"type": "object"}):
            raise invalid("“json_schema” and “response_format” differ. Send only one.")
        return self.json_schema or {"type": "object"}


class TextCompletion(Completion, frozen=True, kw_only=True):
    prompt: str | list[str | Int32 | list[Int32]]
    suffix: str = ""
    logprobs: bool | Alternatives = False
    echo: bool = False
    best_of: int = 1

    def work(self) -> Generate:
        if self.echo or self.best_of != 1:
            raise unsupported("“echo”" if self.echo else "“best_of”")
        prompt, *others = _prompts_of(self.prompt)
        if others:
            raise unsupported("several prompts in one request", "Send one request for each.")
        logprobs = None if self.logprobs is False else int(self.logprobs)
        return replace(self._common(), prompt=prompt, suffix=self.suffix or None, logprobs=logprobs)


class ChatCompletion(Completion, frozen=True, kw_only=True):
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    tools: list[Json] = []  # noqa: RUF012
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    functions: list[Any] = []  # noqa: RUF012
    modalities: list[str] = []  # noqa: RUF012
    reasoning_effort: str | None = None
    reasoning_budget_tokens: Annotated[int, Meta(ge=-1, lt=2**31)] = -1  # -1 is no limit
    chat_template_kwargs: Json = {}  # noqa: RUF012
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    def work(self) -> Generate:
        continues = self.messages[-1].role == "assistant"
        if (
            self.continue_final_message is (not continues)
            or self.add_generation_prompt is continues
        ):
            raise invalid(
                "A last message of the assistant's is always continued, and any other is answered. "
                "Leave “continue_final_message” and “add_generation_prompt” out."
            )
        if self.functions:
            raise unsupported("the old “functions” field", "Use “tools”.")
        if set(self.modalities) - {"text"}:
            raise unsupported("output other than text", "Leave “modalities” out.")
        if self.grammar and self.tools and self.tool_choice != "none":
            raise invalid("A reply under a “grammar” cannot call tools. Leave one of them out.")
        inline_images = InlineImages()
        budget = self.reasoning_budget_tokens
        work = replace(
            self._common(),
            messages=[message.neutral(inline_images) for message in self.messages],
            images=inline_images.images,
            tools=fields.function_tools(self.tools),
            strict_tools=fields.strict_names(self.tools),
            parallel_calls=self.parallel_tool_calls,
            thinking_budget=budget if budget >= 0 else None,
            logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
            **fields.thinking_for(self.reasoning_effort),
        )
        work = fields.with_template_options(work, self.chat_template_kwargs)
        return replace(work, **tool_choice(self.tool_choice))


def _prompts_of(given: str | list[Any]) -> list[str | list[int]]:
    if isinstance(given, str) or (given and all(isinstance(item, int) for item in given)):
        return [given]
    if not given or any(isinstance(item, int) for item in given):
        raise invalid(
            "The prompt must be text, a list of texts, or token numbers. Send one of those."
        )
    return given
