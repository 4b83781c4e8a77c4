"""What the protocols' requests and replies have in common."""

import base64
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from launcher.chat import pictures
from launcher.chat.events import Logprob, Part, Reasoning, Text
from launcher.chat.history import left_out
from launcher.chat.requests import Generate, Tools, image_mark
from launcher.common.errors import PreheatError
from launcher.server import wire
from launcher.server.errors import invalid, unsupported

Json = dict[str, Any]
T = TypeVar("T")
Count = Annotated[int, Meta(ge=1, lt=2**31)]
Alternatives = Annotated[int, Meta(ge=0, le=20)]
Stops = str | Annotated[list[str], Meta(max_length=64)]
MAX_IMAGES = 100
MAX_INPUTS = 2048
_ROLES = {"developer": "system", "function": "tool", "model": "assistant", "ipython": "tool"}


def non_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}


def joined_text(parts: list[Part], kind: type[Text] | type[Reasoning]) -> str:
    return "".join(part.text for part in parts if isinstance(part, kind))


def stops(given: str | list[str]) -> tuple[str, ...]:
    return tuple(filter(None, [given] if isinstance(given, str) else given))


def with_template_options(work: Generate, options: Json) -> Generate:
    """Adds `chat_template_kwargs`, in which clients also switch thinking on and off."""
    switch = options.get("enable_thinking", options.get("thinking"))
    thinking = switch if isinstance(switch, bool) else work.thinking
    return replace(work, template_options=options, thinking=thinking)


def thinking_for(effort: str | None) -> Json:
    """Returns the wish for thinking as fields of a `Generate`."""
    if effort in ("none", "off"):
        return {"thinking": False}
    return {"thinking": True, "effort": "low" if effort == "minimal" else effort} if effort else {}


def text_in(fields: Json, key: str) -> str:
    value = fields.get(key) or ""
    if not isinstance(value, str):
        raise invalid(f"A “{key}” in the messages is not text. Give it a string.")
    return value


def object_in(fields: Json, key: str) -> Json:
    value = fields.get(key) or {}
    if not isinstance(value, dict):
        raise invalid(f"A “{key}” in the request is not an object. Correct that field.")
    return value


def parts_of(content: Any) -> list[Json]:
    """Content may be text, or a list of texts and typed parts."""
    if not content:
        return []
    parts = content if isinstance(content, list) else [content]
    if not all(isinstance(part, str | dict) for part in parts):
        raise invalid("A message's content is neither text nor a list of parts. Send one of those.")
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def unknown_part(part: Json) -> Exception:
    return unsupported(
        f"content of the type “{str(part.get('type'))[:40]}”", "Send text or images."
    )


def or_placeholder(read: Callable[[T], str]) -> Callable[[T], str]:
    """Wraps a reader for the parts of a tool's result. A client sends each result again with every
    later message, so refusing one part would end its conversation for good."""

    def read_or_name(part: T) -> str:
        try:
            return read(part)
        except PreheatError as error:
            cause = error.message.partition(". ")[0]
            return left_out(f"an attachment that cannot be read ({cause})")

    return read_or_name


class InlineImages:
    """Collects one request's inline images. Nothing is fetched, and no path is opened."""

    def __init__(self) -> None:
        self.images: dict[str, bytes] = {}

    def add(self, given: str) -> str:
        """Takes base64, alone or in a data: URL. Gives the mark that stands for it in a text."""
        encoded = given.partition(",")[2] if given.startswith("data:") else given
        try:
            image = base64.b64decode("".join(encoded.split()).rstrip("=") + "==")
        except ValueError:
            image = b""
        if ":" in encoded[:100] or "." in encoded[:1000] or not image:
            raise unsupported("images by address or path", "Send the image itself, in base64.")
        pictures.check(image)
        mark = image_mark(image)
        if mark not in self.images and len(self.images) == MAX_IMAGES:
            raise invalid(f"There are more than {MAX_IMAGES} images. Leave out the oldest.")
        self.images[mark] = image
        return mark

    def joined(self, texts: Iterable[str]) -> str:
        """Texts get a line each. An image needs no line of its own."""
        whole, after_text = [], False
        for text in filter(None, texts):
            is_text = text not in self.images
            whole.append(f"\n{text}" if is_text and after_text else text)
            after_text = is_text
        return "".join(whole)

    def text_of(self, content: Any, *, in_result: bool = False) -> str:
        """Joins the parts that a message has in either of OpenAI's APIs."""
        read = or_placeholder(self._part) if in_result else self._part
        return self.joined(map(read, parts_of(content)))

    def _part(self, part: Json) -> str:
        kind = part.get("type")
        if kind in ("image_url", "input_image"):
            if isinstance(part.get("image_url"), dict):
                return self.add(text_in(part["image_url"], "url"))
            return self.add(text_in(part, "image_url"))
        if kind in ("text", "input_text", "output_text", "refusal"):
            return text_in(part, "refusal" if kind == "refusal" else "text")
        raise unknown_part(part)


def role_of(given: str) -> str:
    role = _ROLES.get(given.lower(), given.lower())
    return role if role in ("system", "assistant", "tool") else "user"


def earlier_call(id: str | None, name: str, arguments: Any) -> Json:
    """Arguments that are no JSON object are kept as they came."""
    decoded = arguments
    if isinstance(arguments, str):
        with suppress(ValueError):
            decoded = wire.decode(arguments.encode())
    if not isinstance(decoded, dict):
        decoded = {"arguments": arguments} if arguments else {}
    return {"id": id, "type": "function", "function": {"name": name, "arguments": decoded}}


class _Function(Struct):
    name: str
    arguments: Any = None


class _EarlierCall(Struct):
    function: _Function
    id: str | None = None


class ChatMessage(Struct):
    """Holds a message of OpenAI's chat completions, or of Ollama's chat."""

    role: str
    content: Any = None
    images: list[str] | None = None
    name: str | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[_EarlierCall] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | None = None

    def neutral(self, inline_images: InlineImages) -> Json:
        role = role_of(self.role)
        add_image = or_placeholder(inline_images.add) if role == "tool" else inline_images.add
        marks = "".join(map(add_image, self.images or ()))
        optional = {
            "name": self.name or self.tool_name,
            "tool_call_id": self.tool_call_id,
            "reasoning_content": self.reasoning_content or self.reasoning or self.thinking,
            "tool_calls": [
                earlier_call(call.id, call.function.name, call.function.arguments)
                for call in self.tool_calls or ()
            ],
        }
        content = marks + inline_images.text_of(self.content, in_result=role == "tool")
        return {"role": role, "content": content, **non_empty(optional)}


def tool(fields: Json, schema_key: str = "parameters") -> Json:
    if not (fields.get("name") and isinstance(fields["name"], str)):
        raise invalid("A tool has no name. Give each one a name.")
    function = {"name": fields["name"], "description": text_in(fields, "description")}
    schema = {
        key: value for key, value in object_in(fields, schema_key).items() if value is not None
    }
    object_in(schema, "properties")
    return {"type": "function", "function": {**function, "parameters": schema}}


def function_tools(tools: Tools) -> Tools | None:
    for kind in (one.get("type") or "function" for one in tools):
        if kind != "function":
            raise unsupported(f"tools of the type “{str(kind)[:40]}”", "Use function tools.")
    return [tool(object_in(one, "function")) for one in tools] or None


def strict_names(tools: Iterable[Json]) -> tuple[str, ...]:
    """Returns the names of the tools that are marked `strict`, in any protocol's shape."""
    functions = (object_in(one, "function") or one for one in tools)
    return tuple(str(function.get("name")) for function in functions if function.get("strict"))


def checked_inputs(inputs: list[Any]) -> list[Any]:
    if len(inputs) > MAX_INPUTS:
        raise invalid(f"There are more than {MAX_INPUTS:,} inputs. Split the request.")
    return inputs


def logprob_entries(logprobs: list[Logprob]) -> list[Json]:
    def entry(piece: bytes, logprob: float) -> Json:
        return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}

    return [
        entry(one.piece, one.logprob) | {"top_logprobs": [entry(*other) for other in one.likeliest]}
        for one in logprobs
    ]


def shortened(vector: list[float], dimensions: int | None) -> list[float]:
    if not dimensions or dimensions == len(vector):
        return vector
    if dimensions > len(vector):
        raise invalid(
            f"The model's vectors have {len(vector)} dimensions. Ask for no more than that."
        )
    length = sum(value * value for value in vector[:dimensions]) ** 0.5 or 1.0
    return [value / length for value in vector[:dimensions]]
