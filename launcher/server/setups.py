"""What to enter in other apps to reach the endpoint. Each follows that app's own manual."""

import json
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

_REPLY_SHARE = 4  # of the context, for apps that want a limit on replies


class Connection(NamedTuple):
    url: str  # without /v1
    model: str
    context: int
    key: str | None = None
    windows: bool = sys.platform == "win32"

    @property
    def v1(self) -> str:
        return f"{self.url}/v1"

    @property
    def any_key(self) -> str:
        """Most apps want one even where none is set."""
        return self.key or "none"


class Setup(NamedTuple):
    where: str
    fields: Sequence[tuple[str, str]] = ()
    text: str = ""  # for a file or a terminal
    needs_tools: bool = False


def _quoted(text: str) -> str:
    """Quotes a text for JSON, YAML, TOML and Python alike."""
    return json.dumps(text, ensure_ascii=False)


def _shell(to: Connection, variables: dict[str, str], program: str, *arguments: str) -> str:
    def quote(text: str) -> str:
        if not to.windows:
            return shlex.quote(text)
        return "'" + "".join(c * 2 if c in "'\u2018\u2019\u201a\u201b" else c for c in text) + "'"

    form = "$env:{} = {}" if to.windows else "export {}={}"
    lines = [form.format(name, quote(value)) for name, value in variables.items()]
    return "\n".join([*lines, " ".join([program, *map(quote, arguments)])])


def _terminal(to: Connection) -> str:
    return f"Run this in {'PowerShell' if to.windows else 'a terminal'}."


def _openai(to: Connection) -> Setup:
    return Setup(
        "Choose the provider “OpenAI” or “OpenAI-compatible” in the app.",
        [("Base URL", to.v1), ("API key", to.any_key), ("Model", to.model)],
    )


def _ollama(to: Connection) -> Setup:
    key = [("Bearer token", to.key)] if to.key else []
    return Setup(
        "Choose the provider “Ollama” in the app.", [("Address", to.url), *key, ("Model", to.model)]
    )


def _open_webui(to: Connection) -> Setup:
    return Setup(
        "Admin Settings → Connections → OpenAI → Add Connection. In Docker Desktop, write "
        "host.docker.internal for 127.0.0.1 and allow that host name in Preheat's Settings; in "
        "Docker on Linux, use --network=host.",
        [("URL", to.v1), ("API key", to.any_key), ("Model", to.model)],
        needs_tools=True,
    )


def _anything_llm(to: Connection) -> Setup:
    return Setup(
        "Settings → AI Providers → LLM → Generic OpenAI.",
        [
            ("Base URL", to.v1),
            ("API Key", to.any_key),
            ("Selected Model", to.model),
            ("Model context window", str(to.context)),
            ("Max Tokens", str(to.context // _REPLY_SHARE)),
        ],
    )


def _silly_tavern(to: Connection) -> Setup:
    return Setup(
        "API Connections → API: Chat Completion → Source: Custom (OpenAI-compatible).",
        [("Endpoint URL", to.v1), ("API key", to.any_key), ("Model ID", to.model)],
    )


def _cline(to: Connection) -> Setup:
    return Setup(
        "Settings → API Provider: OpenAI Compatible. The context is under Model Configuration.",
        [
            ("Base URL", to.v1),
            ("API Key", to.any_key),
            ("Model ID", to.model),
            ("Context window size", str(to.context)),
        ],
        needs_tools=True,
    )


def _continue(to: Connection) -> Setup:
    lines = (
        "models:",
        f"  - name: {_quoted(to.model)}",
        "    provider: openai",
        f"    model: {_quoted(to.model)}",
        f"    apiBase: {_quoted(to.v1)}",
        f"    apiKey: {_quoted(to.any_key)}",
        "    roles: [chat, edit, apply]",
    )
    return Setup("Add this to .continue/config.yaml in your home folder.", text="\n".join(lines))


def _json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _vs_code(to: Connection) -> Setup:
    reply = to.context // _REPLY_SHARE
    model = {"id": to.model, "name": to.model, "url": f"{to.v1}/chat/completions"}
    limits = {"maxInputTokens": to.context - reply, "maxOutputTokens": reply}
    return Setup(
        "Chat: Manage Language Models → Add Models → Custom Endpoint → Chat Completions. In the "
        "file that opens, make this the list of “models”.",
        [("API key", to.any_key)],
        _json([model | {"toolCalling": True, "vision": False} | limits]),
        needs_tools=True,
    )


def _zed(to: Connection) -> Setup:
    models = [{"name": to.model, "display_name": to.model, "max_tokens": to.context}]
    provider = {"preheat": {"api_url": to.v1, "available_models": models}}
    return Setup(
        "Add this to Zed's settings.json. Then enter the key under LLM Providers, in the agent's "
        "settings.",
        [("API key", to.any_key)],
        _json({"language_models": {"openai_compatible": provider}}),
    )


def _aider(to: Connection) -> Setup:
    variables = {"OPENAI_API_BASE": to.v1, "OPENAI_API_KEY": to.any_key}
    return Setup(_terminal(to), text=_shell(to, variables, "aider --model", f"openai/{to.model}"))


def _claude_code(to: Connection) -> Setup:
    roles = ("MODEL", *(f"DEFAULT_{size}_MODEL" for size in ("OPUS", "SONNET", "HAIKU")))
    variables = {
        "ANTHROPIC_BASE_URL": to.url,
        "ANTHROPIC_AUTH_TOKEN": to.any_key,
        **{f"ANTHROPIC_{role}": to.model for role in roles},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(to.context),
    }
    return Setup(_terminal(to), text=_shell(to, variables, "claude"), needs_tools=True)


def _codex(to: Connection) -> Setup:
    lines = (
        f"model = {_quoted(to.model)}",
        'model_provider = "preheat"',
        "",
        "[model_providers.preheat]",
        'name = "Preheat"',
        f"base_url = {_quoted(to.v1)}",
        'wire_api = "responses"',
        *(['env_key = "PREHEAT_API_KEY"'] if to.key else []),
    )
    return Setup(
        "Put this at the top of .codex/config.toml in your home folder.",
        [("Variable PREHEAT_API_KEY", to.key)] if to.key else [],
        "\n".join(lines),
        needs_tools=True,
    )


def _python(to: Connection) -> Setup:
    lines = (
        "from openai import OpenAI",
        "",
        f"client = OpenAI(base_url={_quoted(to.v1)}, api_key={_quoted(to.any_key)})",
        'messages = [{"role": "user", "content": "What is the capital of France?"}]',
        "reply = client.chat.completions.create(",
        f"    model={_quoted(to.model)}, messages=messages, max_tokens=50",
        ")",
        "print(reply.choices[0].message.content)",
    )
    return Setup("After “pip install openai”:", text="\n".join(lines))


APPS: dict[str, Callable[[Connection], Setup]] = {
    "Any OpenAI app": _openai,
    "Any Ollama app": _ollama,
    "Aider": _aider,
    "AnythingLLM": _anything_llm,
    "Claude Code": _claude_code,
    "Cline": _cline,
    "Codex CLI": _codex,
    "Continue": _continue,
    "Open WebUI": _open_webui,
    "Python": _python,
    "SillyTavern": _silly_tavern,
    "VS Code": _vs_code,
    "Zed": _zed,
}
