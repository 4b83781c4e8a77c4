"""Ollama's request bodies, and the work that each asks for."""

import math
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from launcher.chat.requests import Generate, Int32, Sampling
from launcher.common.parsing import MIN_CONTEXT
from launcher.forecast.memory.footprint import most_tokens
from launcher.models.model import Model
from launcher.residency.policy.target import Needs
from launcher.server import fields
from launcher.server.errors import invalid, unsupported
from launcher.server.fields import Alternatives, ChatMessage, InlineImages, Stops

_GO_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_GO_PART = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(_GO_UNITS)})", re.ASCII)
_DEFAULTS = Sampling(top_p=0.9, min_p=0.0)  # Ollama's
_AS_GOOD_AS_FOREVER = 1e9


def parse_keep_alive(value: float | str | None) -> float | None:
    """Returns seconds from a number or a Go duration. Negative is forever, and 0 is at once."""
    if isinstance(value, str):
        text = value.strip()[:100]
        unsigned = text[1:] if text.startswith(("+", "-")) else text
        if re.fullmatch(r"\d+", unsigned, re.ASCII):
            value = float(text)
        elif unsigned and not _GO_PART.sub("", unsigned):
            value = sum(float(n) * _GO_UNITS[unit] for n, unit in _GO_PART.findall(unsigned))
            value = -value if text.startswith("-") else value
        else:
            raise invalid(
                f"“{text}” is not a keep_alive. Send seconds, "
                "or a duration such as “10m” or “1h30m”."
            )
    return value if value is None or 0 <= value < _AS_GOOD_AS_FOREVER else math.inf


class Options(Sampling, frozen=True, kw_only=True):
    stop: Stops = ""
    num_predict: int = -1
    num_ctx: int = 0
    num_gpu: int = -1
    num_thread: int = 0
    use_mmap: bool | None = None
    use_mlock: bool | None = None

    def needs(self, model: Model) -> Needs:
        context = max(MIN_CONTEXT, min(self.num_ctx, most_tokens(model.facts)))
        needs = Needs.from_options(asdict(self))
        return replace(needs, context=context if self.num_ctx > 0 else None)


class Common(Struct, kw_only=True):
    model: str = ""
    keep_alive: float | str | None = None
    options: dict[str, Any] = {}


class Writing(Common, kw_only=True):
    stream: bool = True
    format: Literal["", "json"] | dict[str, Any] = ""
    think: bool | str | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    truncate: bool = True

    def _common(self, options: Options) -> Generate:
        effort = isinstance(self.think, str)
        return Generate(
            sampling=options.over(Sampling()),
            usual_sampling=_DEFAULTS,
            max_tokens=options.num_predict if options.num_predict > 0 else None,
            stop=fields.stops(options.stop),
            json_schema={"type": "object"} if self.format == "json" else self.format or None,
            context=max(MIN_CONTEXT, options.num_ctx) if options.num_ctx > 0 else None,
            drops_turns=self.truncate,
            logprobs=self.top_logprobs if self.logprobs else None,
            **(fields.thinking_for(str(self.think)) if effort else {"thinking": self.think}),
        )


class Chat(Writing, kw_only=True):
    messages: list[ChatMessage] = []
    tools: list[dict[str, Any]] = []

    def work(self, options: Options) -> Generate | None:
        if not self.messages:
            return None
        inline_images = InlineImages()
        return replace(
            self._common(options),
            messages=[message.neutral(inline_images) for message in self.messages],
            images=inline_images.images,
            tools=fields.function_tools(self.tools),
        )


class Generation(Writing, kw_only=True):
    prompt: str = ""
    system: str = ""
    raw: bool = False
    context: list[Int32] = []
    suffix: str = ""
    template: str = ""
    images: list[str] = []

    def work(self, options: Options) -> Generate | None:
        raw = self.raw or "".join(self.template.split()) == "{{.Prompt}}"
        if self.template and not raw:
            raise unsupported("“template”", "Build the prompt and send it “raw”.")
        if not (self.prompt or self.suffix or self.images):
            return None
        if self.raw and (self.system or self.context):
            raise invalid("A raw prompt cannot have “system” or “context”. Put them in the prompt.")
        if self.suffix:
            return replace(self._common(options), prompt=self.prompt, suffix=self.suffix)
        inline_images = InlineImages()
        prompt = "".join(map(inline_images.add, self.images)) + self.prompt
        work = replace(self._common(options), images=inline_images.images)
        if raw:
            return replace(work, prompt=prompt)
        turns = (("system", self.system), ("user", prompt))
        messages = [{"role": role, "content": text} for role, text in turns if text]
        return replace(work, messages=messages, earlier_tokens=self.context)


class OneEmbedding(Common, kw_only=True):
    prompt: str = ""


class Embedding(Common, kw_only=True):
    input: str | list[str] = ""
    truncate: bool = True
    dimensions: Annotated[int, Meta(ge=0)] = 0


class Show(Struct):
    model: str = ""
    name: str = ""  # the older spelling
