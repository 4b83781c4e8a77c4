"""`status`, `load`, `keep` and `unload`, which act on the Preheat that is running."""

import os
from typing import Annotated, Any

import typer

from launcher.cli.options import (
    JsonOption,
    ModelArgument,
    command_line,
    not_empty,
)
from launcher.cli.output import print_json, say, table
from launcher.common.parsing import (
    parse_path,
    unquote,
)
from launcher.common.units import countdown_text, counted, seconds_text, size_text
from launcher.forecast.advice.wording import listed
from launcher.models.names import printable
from launcher.server.control.client import order
from launcher.storage.profile import Profile
from launcher.waits.wording import countdown_words

Report = dict[str, Any]


def _sendable(text: str) -> str:
    """The running Preheat has another working folder."""
    path = parse_path(text)
    return printable(str(path) if os.path.isfile(path) else unquote(text))


def _state(model: Report) -> str:
    if model["waits_for"]:
        return f"waiting for {listed(model['waits_for'])}"
    waiting = (
        f", {counted(model['queue_depth'], 'request')} waiting" if model["queue_depth"] else ""
    )
    return f"{'answering' if model['busy'] else model['state']}{waiting}"


def _stay(model: Report) -> str:
    left = model["unloads_in_seconds"]
    if left is not None:
        return f"unloads in {countdown_text(left)}"
    return "kept warm" if model["keep_warm"] else ""


def _request_row(request: Report) -> tuple[str, ...]:
    now = countdown_words(request["phase"], request["progress"], request["seconds_left"])
    waited = seconds_text(request["waited_seconds"])
    return str(request["id"]), request["client"], request["model"], waited, now


@command_line.command("status")
def status(as_json: JsonOption = False) -> None:
    """Shows the models and the requests of the running window or “serve”."""
    (report,) = order(Profile.current(), "status")
    if as_json:
        print_json(report)
        return
    if report.get("aside_for"):
        say(f"Preheat has stepped aside for {report['aside_for']}.")
    if not report["models"]:
        say("Preheat is running. No model is loaded.")
        return
    rows = [
        (
            model["name"],
            _state(model),
            _stay(model),
            f"{model['context']:,}" if model["context"] else "",
            *(size_text(model[key]) if model[key] else "" for key in ("ram_bytes", "vram_bytes")),
        )
        for model in report["models"]
    ]
    table(("Model", "State", "Stays", "Context", "RAM", "GPU"), rows, right=(3, 4, 5))
    if requests := report.get("requests"):
        say("")
        table(("Request", "Client", "Model", "Waited", "Now"), list(map(_request_row, requests)))
    for model in report["models"]:
        if model["error"]:
            say(f"\n{model['name']}: {model['error'].removeprefix(model['name'] + ': ')}")


@command_line.command("load")
def load(model: ModelArgument) -> None:
    """Has the running Preheat load a model, and returns when it is warm."""
    _load(model, keep=False)


@command_line.command("keep")
def keep(
    model: ModelArgument,
    off: Annotated[bool, typer.Option("--off", help="Return it to the idle timer.")] = False,
) -> None:
    """Has the running Preheat keep a model warm."""
    if off:
        _unkeep(model)
    else:
        _load(model, keep=True)


def _load(text: str, *, keep: bool) -> None:
    (model,) = order(Profile.current(), "keep" if keep else "load", _sendable(text))
    stay = _stay(model)
    say(f"{model['name']} is loaded{f' and {stay}' if stay else ''}.")
    if model["unloaded"]:
        say(f"It took the place of {listed(model['unloaded'])}.")
    if model["returning"]:
        say(f"Keep warm brings {listed(model['returning'])} back as soon as this one is idle.")


def _unkeep(text: str) -> None:
    (models,) = order(Profile.current(), "unkeep", _sendable(text))
    kept = [model["name"] for model in models if model["keep_warm"]]
    say(f"Keep warm is off for {kept[0]}." if kept else f"Keep warm was not on for {text}.")


@command_line.command("unload")
def unload(
    text: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL]", help="A name from “preheat status”.", callback=not_empty),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Unload every model.")] = False,
) -> None:
    """Unloads a model, ends its Keep warm, and returns when its memory is free."""
    if (text is not None) == everything:
        raise typer.BadParameter("Name one model, or use --all.")
    # It reaches the window and `serve` alike if both run, since its point is to free memory.
    results = order(Profile.current(), "unload", text and _sendable(text), to_all=True)
    models = [model for result in results for model in result]
    for model in models:
        done = "Keep warm is off for" if model["state"] == "cold" else "Unloaded"
        say(f"{done} {model['name']}.")
    if not models:
        say(f"{text} was not loaded." if text else "No model was loaded.")
