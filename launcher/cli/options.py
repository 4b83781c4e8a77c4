"""The command line, to which each module adds its commands, and the options that they share."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

import launcher
from launcher.common.errors import PreheatError
from launcher.common.parsing import (
    unquote,
)

T = TypeVar("T")

command_line = typer.Typer(
    help=(
        "Forecasts, measures and removes the wait for local GGUF models. Without a command, "
        "“preheat [MODEL]” opens the window."
    ),
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
ContextOption = Annotated[
    str | None, typer.Option("--ctx", metavar="N", help="Context in tokens, such as 8192 or 32k.")
]


def parsed(option: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except PreheatError as error:
        raise typer.BadParameter(error.message, param_hint=option) from error


def one_of(*choices: str) -> Callable[[str], Any]:
    def parse(text: str) -> str:
        if (value := unquote(text).lower()) not in choices:
            raise PreheatError(f"“{text}” is not one of {', '.join(choices)}.")
        return value

    return parse


def not_empty(text: str | None) -> str | None:
    if text is not None and not unquote(text):
        raise typer.BadParameter("The name is empty. “preheat list” shows the models' names.")
    return text


ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A path, or a name from “preheat list”.", callback=not_empty
    ),
]


def given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"Preheat {launcher.version()}")
        raise typer.Exit


@command_line.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


@command_line.command("window")
def _window(
    model: Annotated[str | None, typer.Argument(help="A model to show.")] = None,
    minimized: Annotated[bool, typer.Option("--minimized", help="Start in the tray.")] = False,
) -> None:
    """Opens the window. This is the default."""
    from launcher.cli.window import open_window

    raise typer.Exit(open_window(model, minimized))
