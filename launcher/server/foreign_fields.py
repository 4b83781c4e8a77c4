"""Fields of other servers that change the answer. Each is translated or refused, never ignored."""

from collections.abc import Collection
from typing import Any

from launcher.server.errors import unsupported

_OTHER_NAMES = {
    "n_predict": "max_tokens",
    "n_cmpl": "n",
    "repetition_penalty": "repeat_penalty",
    "thinking_budget_tokens": "reasoning_budget_tokens",
    "guided_json": "json_schema",
    "guided_grammar": "grammar",
}
_USE_A_SCHEMA = "Use a JSON schema, or a “grammar” on /v1/chat/completions."
_REFUSED = {  # with the next step
    **dict.fromkeys(("grammar", "json_schema"), "Use this route's own field for a JSON schema."),
    **dict.fromkeys(("guided_choice", "guided_regex", "structured_outputs"), _USE_A_SCHEMA),
    "grammar_lazy": "Use “tools”, or a grammar for the whole answer.",
    "stop_token_ids": "Send the text in “stop”.",
    "bad_words": "Use “logit_bias”.",
    "min_tokens": "Use “ignore_eos” with “max_tokens”.",
    "lora": "Name a model that has the adapter.",
    "chat_template_kwargs": "Send it to /v1/chat/completions or /v1/messages.",
    "chat_template": "Build the prompt, and send it to /v1/completions.",
    "web_search_options": "Give the model a search tool of your own.",
    "max_tokens_per_doc": "Send “truncate”: true.",
}


def known_fields(given: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Returns the fields under the names that are `known`, where they have one."""
    fields = dict(given)
    for name in given.keys() - set(known):
        own_name = _OTHER_NAMES.get(name, name)
        if own_name in known:
            fields.setdefault(own_name, fields.pop(name))
        elif own_name in _REFUSED and given[name]:
            raise unsupported(f"“{name}” here", _REFUSED[own_name])
    return fields
