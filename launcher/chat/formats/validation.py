"""Checks a finished reply against the schemas that it was promised to follow."""

import json
from typing import Any

import jsonschema_rs

from launcher.chat.events import Part, Text, ToolCall
from launcher.chat.formats.schemas import MOST_CAUSE, Schema, tidied, unusable_schema
from launcher.chat.requests import Generate
from launcher.common.errors import PreheatError

_DRAFTS = (
    jsonschema_rs.Draft202012Validator,
    jsonschema_rs.Draft7Validator,
    jsonschema_rs.Draft4Validator,
)


def _invalid(what: str, cause: str) -> PreheatError:
    return PreheatError(
        f"{what} does not fit its schema: {cause[:MOST_CAUSE]}. "
        "State that rule in the prompt and ask again, or use a larger model.",
        "invalid-reply",
    )


def _validator(schema: Schema) -> Any:
    """Reads the schema in the newest draft that it fits. No other document is fetched for it."""
    schema = tidied(schema)
    causes = []
    for draft in _DRAFTS:
        try:
            return draft(schema, validate_formats=True, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            causes.append(str(error).partition("\n")[0])
    raise unusable_schema(causes[0])


def _validate(validator: Any, value: Any, what: str) -> None:
    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        place = "".join(f"/{step}" for step in error.instance_path)
        raise _invalid(what, f"at {place}, {error.message}" if place else error.message) from None


class ReplyValidator:
    """Watches the parts of one reply. A schema that is not valid itself is refused at once."""

    def __init__(self, request: Generate) -> None:
        self._answer = None if request.json_schema is None else _validator(request.json_schema)
        functions = [tool["function"] for tool in request.checked_tools]
        self._arguments = {one["name"]: _validator(one["parameters"]) for one in functions}
        self._needs_call = request.tool_choice == "required"
        self._has_call = False
        last = (request.messages or [{}])[-1]
        self._texts: list[str] = [last["content"]] if last.get("role") == "assistant" else []

    def check_part(self, part: Part) -> None:
        if isinstance(part, Text):
            self._texts.append(part.text)
        elif isinstance(part, ToolCall):
            self._has_call = True
            if validator := self._arguments.get(part.name):
                _validate(validator, part.arguments, f"The model's call of “{part.name}”")

    def check_whole(self) -> None:
        """Checks a reply that the model ended by itself."""
        if self._has_call:
            return
        if self._needs_call:
            raise _invalid("The reply", "it holds no call that can be read")
        if self._answer:
            try:
                value = json.loads("".join(self._texts))
            except (ValueError, RecursionError):
                raise _invalid("The reply", "it is not JSON") from None
            _validate(self._answer, value, "The reply")
