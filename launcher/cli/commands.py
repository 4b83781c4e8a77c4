"""The commands and their options. Each imports its own code, so the others start without it."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

import launcher
from launcher.common.errors import PreheatError
from launcher.common.parsing import (
    parse_context,
    parse_duration,
    parse_port,
    parse_prompt_length,
    parse_size,
    unquote,
)
from launcher.hardware.types import DRIVE_CLASSES, Link

T = TypeVar("T")

app = typer.Typer(
    help=(
        "Forecasts, measures and removes the wait for local GGUF models. Without a command, "
        "“preheat [MODEL]” opens the window."
    ),
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
engine = typer.Typer(help="Lists, installs and switches engine builds.", no_args_is_help=True)
app.add_typer(engine, name="engine")

Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
Model = Annotated[str, typer.Argument(help="A path, or a name from “preheat list”.")]
Context = Annotated[
    str | None, typer.Option("--ctx", metavar="N", help="Context in tokens, such as 8192 or 32k.")
]


def _parsed(option: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except PreheatError as error:
        raise typer.BadParameter(error.message, param_hint=option) from error


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (value := unquote(text).lower()) not in choices:
            raise PreheatError(f"“{text}” is not one of {', '.join(choices)}.")
        return value

    return parse


def _named(model: str) -> str:
    if not unquote(model):
        raise typer.BadParameter("The model's name is empty. “preheat list” shows the names.")
    return model


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"Preheat {launcher.version()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


@app.command("window")
def _window(
    model: Annotated[str | None, typer.Argument(help="A model to show.")] = None,
    minimized: Annotated[bool, typer.Option("--minimized", help="Start in the tray.")] = False,
) -> None:
    """Opens the window. This is the default."""
    from launcher.cli.window import open_window

    raise typer.Exit(open_window(model, minimized))


@app.command("list")
def _list(
    folders: Annotated[
        list[str] | None, typer.Argument(metavar="[DIR]...", help="Default: all known stores.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Lists the models on this machine."""
    from launcher.cli import models

    models.list_models(folders or [], as_json)


@app.command("estimate")
def _estimate(
    model: Annotated[str, typer.Argument(help="A path, a listed name, a Hub reference or a URL.")],
    context: Context = None,
    kv_type: Annotated[
        str | None, typer.Option(metavar="f16|q8_0|q4_0", help="The type of the context cache.")
    ] = None,
    gpu_layers: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Default: as many as fit.")
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="N", help="Also the wait after a prompt of N tokens.")
    ] = None,
    gpu: Annotated[
        str | None, typer.Option(metavar="NAME", help="What if: a card from “preheat cards”.")
    ] = None,
    disk: Annotated[
        str | None, typer.Option(metavar="CLASS", help=f"What if: {', '.join(DRIVE_CLASSES)}.")
    ] = None,
    pcie: Annotated[
        str | None, typer.Option(metavar="4x16", help="What if: PCIe generation and width.")
    ] = None,
    vram: Annotated[
        str | None,
        typer.Option(metavar="12GiB", help="What if: one card of this size; 0 for none."),
    ] = None,
    system: Annotated[
        str | None, typer.Option("--os", metavar="windows|linux", help="What if: this system.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Forecasts a model's load time and fit. For a repository, compares its files."""
    from launcher.cli import models
    from launcher.forecast.machine.cards import find_card
    from launcher.forecast.machine.machine import WhatIf

    changes = _given(
        context=_parsed("--ctx", context, parse_context),
        kv_type=_parsed("--kv-type", kv_type, _one_of("f16", "q8_0", "q4_0")),
        gpu_layers=gpu_layers,
    )
    other_system = _parsed("--os", system, _one_of("windows", "linux"))
    what_if = WhatIf(
        disk=_parsed("--disk", disk, _one_of(*DRIVE_CLASSES)),
        gpu=_parsed("--gpu", gpu, find_card),
        link=_parsed("--pcie", pcie, Link.parse),
        vram=0
        if vram == "0"
        else _parsed("--vram", vram, lambda text: parse_size(text, memory=True)),
        system=None
        if other_system is None
        else "windows"
        if other_system == "windows"
        else "linux",
    )
    if what_if.gpu and what_if.vram == 0:
        raise typer.BadParameter("--vram 0 means no card at all. Leave out it or --gpu.")
    tokens = _parsed("--prompt", prompt, parse_prompt_length)
    models.estimate(model, changes, what_if, tokens, as_json)


@app.command("cards")
def _cards(as_json: Json = False) -> None:
    """Lists the graphics cards that “estimate --gpu” knows."""
    from launcher.cli import machine

    machine.list_cards(as_json)


@app.command("serve")
def _serve(
    model: Annotated[str | None, typer.Argument(help="For requests that name no model.")] = None,
    context: Context = None,
    port: Annotated[str | None, typer.Option(metavar="N", help="Default: 11435.")] = None,
    idle: Annotated[
        str | None, typer.Option(metavar="5m", help="Unload after this long, or “never”.")
    ] = None,
    keep_warm: Annotated[
        bool, typer.Option("--keep-warm", help="Load the model now and keep it loaded.")
    ] = False,
    host: Annotated[
        str | None, typer.Option(help="Any address but loopback needs an API key.")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar="PREHEAT_API_KEY", help="The key that clients must send.")
    ] = None,
) -> None:
    """Runs the endpoint for OpenAI, Anthropic and Ollama apps, without a window."""
    from launcher.cli import running

    _parsed("--idle", idle, parse_duration)
    number = _parsed("--port", port, lambda text: parse_port(text, least=0))  # 0 takes any
    overrides = _given(port=number, idle=idle, host=host, api_key=api_key)
    running.serve(model, _parsed("--ctx", context, parse_context), overrides, keep_warm)


@app.command("status")
def _status(as_json: Json = False) -> None:
    """Shows the models of the running window or “serve”."""
    from launcher.cli import control

    control.status(as_json)


@app.command("load")
def _load(model: Model) -> None:
    """Has the running Preheat load a model, and returns when it is warm."""
    from launcher.cli import control

    control.load(_named(model), keep=False)


@app.command("keep")
def _keep(
    model: Model,
    off: Annotated[bool, typer.Option("--off", help="Return it to the idle timer.")] = False,
) -> None:
    """Has the running Preheat keep a model warm."""
    from launcher.cli import control

    if off:
        control.unkeep(_named(model))
    else:
        control.load(_named(model), keep=True)


@app.command("unload")
def _unload(
    model: Annotated[str | None, typer.Argument(help="A name from “preheat status”.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Unload every model.")] = False,
) -> None:
    """Unloads a model, ends its Keep warm, and returns when its memory is free."""
    from launcher.cli import control

    if (model is not None) == everything:
        raise typer.BadParameter("Name one model, or use --all.")
    control.unload(None if model is None else _named(model))


@app.command("aside", context_settings={"allow_interspersed_args": False})
def _aside(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="A game, say.")],
) -> None:
    """Frees the graphics card while a command runs, and exits with its status."""
    from launcher.cli import aside

    aside.run(command)


@app.command("bench")
def _bench(model: Model, as_json: Json = False) -> None:
    """Measures cold, cached and steady state, by phase, beside the forecast."""
    from launcher.cli import running

    running.bench(model, as_json)


@app.command("get")
def _get(
    reference: Annotated[
        str, typer.Argument(metavar="REF", help="“starter”, a Hub reference or a URL.")
    ],
) -> None:
    """Downloads a model and prints its path. Run it again to resume."""
    from launcher.cli import models

    models.get(reference)


@app.command("alias")
def _alias(
    model: Model,
    name: Annotated[str, typer.Argument(help="Such as gpt-4o-mini, for an app that insists.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take the alias away.")] = False,
) -> None:
    """Gives a model another name that clients can use."""
    from launcher.cli import library

    library.alias(_named(model), name, remove=remove)


@app.command("move")
def _move(model: Model, folder: Annotated[str, typer.Argument(help="On another drive.")]) -> None:
    """Moves a model's files, checks them, and prints the new path. Its name and settings stay."""
    from launcher.cli import library

    if not unquote(folder):
        raise typer.BadParameter("The folder's name is empty.")
    library.move(_named(model), folder)


@app.command("doctor")
def _doctor(
    as_json: Json = False,
    report: Annotated[
        bool, typer.Option("--report", help="Print diagnostics fit for a bug tracker.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Measure the card and the CPU for about a minute.")
    ] = False,
) -> None:
    """Shows the hardware, the engine, and what is wrong with either."""
    from launcher.cli import machine

    if check and report:
        raise typer.BadParameter("Run --check first, and then --report, which includes it.")
    if check:
        machine.check(as_json)
    else:
        machine.doctor(as_json, report)


@app.command("calibrate")
def _calibrate() -> None:
    """Measures this machine for a few seconds, to sharpen the forecasts."""
    from launcher.cli import machine

    machine.calibrate()


@engine.command("list")
def _engine_list(as_json: Json = False) -> None:
    """Lists the engine builds."""
    from launcher.cli import machine

    machine.list_engines(as_json)


@engine.command("install")
def _engine_install(
    build: Annotated[
        str | None, typer.Argument(help="Default: the best that works on your GPU.")
    ] = None,
) -> None:
    """Downloads a build, tests it, and switches to it."""
    from launcher.cli import machine

    machine.install_engine(build)


@engine.command("use")
def _engine_use(
    build: Annotated[str, typer.Argument(help="An installed build, or “bundled”.")],
) -> None:
    """Switches to an installed build."""
    from launcher.cli import machine

    machine.use_engine(build)
