"""What a client can ask of a model."""

import hashlib
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

# Each has a `role` and its `content` as text. An assistant's may have `reasoning_content` and
# `tool_calls`, with arguments as objects; a tool's `tool_call_id` and `name`.
Messages = list[dict[str, Any]]
Tools = list[dict[str, Any]]  # in OpenAI's shape

Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
IMAGE_MARK = re.compile("\ufffc[0-9a-f]{32}\ufffc")


def image_mark(image: bytes) -> str:
    """Stands for the image in a message's content."""
    return f"\ufffc{hashlib.sha256(image).hexdigest()[:32]}\ufffc"


class Sampling(Struct, frozen=True, omit_defaults=True):
    """None leaves a value to the next in line: see `over`."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None  # -1 is a random one
    logit_bias: dict[int, float] | None = None

    def over(self, defaults: "Sampling") -> "Sampling":
        own = asdict(self)
        given = {name: own[name] for name in Sampling.__struct_fields__ if own[name] is not None}
        return replace(defaults, **given)


class CheckedSampling(Sampling, frozen=True):
    """As it is read from a client or a file."""

    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_k: Int32 | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    typical_p: Share | None = None
    repeat_penalty: Annotated[float, Meta(gt=0, le=100)] | None = None
    repeat_last_n: Int32 | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    logit_bias: dict[Int32, Annotated[float, Meta(ge=-100, le=100)]] | None = None


class Generate(Struct, frozen=True, tag=True):
    """Continues `prompt`, which is raw text, token ids, or messages for the chat template."""

    prompt: str | list[int] | None = None
    messages: Messages | None = None  # a last one of the assistant's is continued
    tools: Tools | None = None
    go_template: str | None = None  # an Ollama model's own, in place of the file's chat template
    template_options: dict[str, Any] = {}
    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    json_schema: dict[str, Any] | None = None
    earlier_tokens: list[int] | None = None  # go before the prompt; `Finished.tokens` then has all
    measuring: bool = False  # reuse no prefix, ignore the end token, save no conversation
    context: int | None = None  # the client's: the context grows to it, and for this no further
    drops_turns: bool = False  # the oldest, if it is too long; otherwise it is refused
    tool_choice: Literal["auto", "none", "required"] = "auto"
    allowed_tools: tuple[str, ...] = ()  # if not all of them
    parallel_calls: bool = True
    drops_tools: bool = False  # if the model cannot take them; otherwise it is refused
    thinking: bool | None = None  # None leaves it to the template
    effort: str | None = None
    images: dict[str, bytes] = {}  # by their marks
    suffix: str | None = None  # the reply goes between the prompt and this
    logprobs: int | None = None  # for each token, with so many alternatives
    counting: bool = False  # only count the prompt's tokens
    usual_sampling: Sampling = Sampling()  # for what neither the request nor the model sets

    @property
    def callable_tools(self) -> Tools:
        tools, allowed = self.tools or [], self.allowed_tools
        if self.tool_choice == "none":
            return []
        return [tool for tool in tools if not allowed or tool["function"]["name"] in allowed]

    @property
    def is_constrained(self) -> bool:
        return self.json_schema is not None or self.tool_choice == "required"


class Embed(Struct, frozen=True, tag=True):
    inputs: list[str | list[int]]
    truncate: bool = False
    normalize: bool = True


class Rerank(Struct, frozen=True, tag=True):
    query: str
    documents: list[str]


Work = Generate | Embed | Rerank
