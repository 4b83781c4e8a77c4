"""`doctor`, `cards`, `calibrate` and `engine`."""

from typing import Annotated

import typer

from launcher.app.tasks.doctor import gpu_readings
from launcher.cli.core import core, count_running_models
from launcher.cli.options import (
    JsonOption,
    command_line,
)
from launcher.cli.output import note, print_json, progress_bar, say, table
from launcher.common.units import rate_text, size_text
from launcher.forecast.machine.cards import all_cards

engine = typer.Typer(help="Lists, installs and switches engine builds.", no_args_is_help=True)
command_line.add_typer(engine, name="engine")


@command_line.command("doctor")
def doctor(
    as_json: JsonOption = False,
    report: Annotated[
        bool, typer.Option("--report", help="Print diagnostics fit for a bug tracker.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Measure this machine, and show each device's figures.")
    ] = False,
) -> None:
    """Shows the hardware, the engine, and what is wrong with either."""
    if check and report:
        raise typer.BadParameter("Run --check first, and then --report, which includes it.")
    if check:
        _check(as_json)
    else:
        _examine(as_json, for_bug_report=report)


def _examine(as_json: bool, *, for_bug_report: bool) -> None:
    with core(needs_settings=False) as app:
        app.library.rescan()
        count_running_models(app)
        if for_bug_report:
            say(app.doctor.diagnostics())
            return
        report = app.doctor.examine()
    if as_json:
        print_json(report)
        return
    say(f"Preheat {report.version} on {report.system}")
    say(f"Computer: {report.computer}\nEngine: {report.engine}")
    for drive in report.drives:
        say(f"Drive {drive.mount}: {drive}")
    for gpu in report.gpus:
        say(f"GPU: {gpu.name}")
        for label, value in gpu_readings(gpu).items():
            say(f"  {label}: {value}")
    if not report.gpus:
        say("GPU: none found")
    problems = "\n".join(f"Problem: {problem.message}" for problem in report.problems)
    say(f"\n{problems or 'No problems found.'}")


def _check(as_json: bool) -> None:
    with core() as app:
        _, checks, refusal = app.measurement.run(note)
        if refusal:
            raise refusal
        if as_json:
            print_json(checks)
            return
        for device, lines in app.doctor.check_tables().items():
            say()
            table((device, "Measured", "Forecast without it"), lines)
        if unused := app.forecasts.machine().unused_gpus:
            note(f"This engine cannot use the {unused[0]}. Run “preheat engine install” first.")
        say(f"\nForecasts now use these. The record, which names no one, is {app.profile.checks}.")


@command_line.command("cards")
def list_cards(as_json: JsonOption = False) -> None:
    """Lists the graphics cards that “estimate --gpu” knows."""
    if as_json:
        print_json(all_cards())
        return
    rows = [
        (
            spec.label,
            size_text(spec.memory) if spec.memory else "shared",
            rate_text(spec.bandwidth_gb_s * 1e9),
            f"{spec.fp32_tflops:.1f}",
            str(spec.link or "integrated"),
        )
        for spec in all_cards()
    ]
    table(("Card", "Memory", "Bandwidth", "FP32 TFLOPS", "Link"), rows, right=(1, 2, 3))


@command_line.command("calibrate")
def calibrate() -> None:
    """Measures this machine for about a minute, to sharpen the forecasts."""
    with core() as app:
        loads, _, refusal = app.measurement.run(note)
        if refusal:
            note(refusal.message)
        for drive in app.doctor.examine(fresh=False).drives:
            say(f"Drive {drive.mount}: {drive}")
        say(f"Forecasts now rest on {loads} measured loads.")


@engine.command("list")
def list_engines(as_json: JsonOption = False) -> None:
    """Lists the engine builds."""
    with core() as app:
        builds = app.engines.builds()
    if as_json:
        print_json([one._asdict() for one in builds])
    else:
        rows = [
            (b.name, "in use" if b.in_use else "installed" if b.installed else "", b.about)
            for b in builds
        ]
        table(("Engine", "State", "For"), rows)


@engine.command("install")
def install_engine(
    build: Annotated[
        str | None, typer.Argument(help="Default: the best that works on your GPU.")
    ] = None,
) -> None:
    """Downloads a build, tests it, and switches to it."""
    with core() as app:
        engines = app.engines
        with progress_bar() as report:
            if build:
                engines.install(build, report)
            else:
                for fault in engines.install_best(report):
                    note(fault)
        say(
            f"Preheat now uses the {engines.in_use} engine. “preheat engine use bundled” goes back."
        )


@engine.command("use")
def use_engine(
    build: Annotated[str, typer.Argument(help="An installed build, or “bundled”.")],
) -> None:
    """Switches to an installed build."""
    with core() as app:
        app.engines.use(build)
    say(f"Preheat now uses the {build} engine.")
