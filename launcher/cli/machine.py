"""`doctor`, `cards`, `calibrate` and `engine`."""

from launcher.app.tasks.doctor import gpu_readings
from launcher.cli.core import core, count_running_models
from launcher.cli.output import note, print_json, progress_bar, say, table
from launcher.common.units import rate_text, size_text
from launcher.forecast.machine.cards import all_cards


def doctor(as_json: bool, for_bug_report: bool) -> None:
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
    say(
        f"Preheat {report.version} on {report.system}\nComputer: {report.computer}\nEngine: "
        f"{report.engine}"
    )
    for drive in report.drives:
        say(f"Drive {drive.mount}: {drive}")
    for gpu in report.gpus:
        say(
            "\n".join(
                [
                    f"GPU: {gpu.name}",
                    *(f"  {label}: {value}" for label, value in gpu_readings(gpu).items()),
                ]
            )
        )
    if not report.gpus:
        say("GPU: none found")
    say(
        "\n"
        + (
            "\n".join(f"Problem: {problem.message}" for problem in report.problems)
            or "No problems found."
        )
    )


def check(as_json: bool) -> None:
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


def list_cards(as_json: bool) -> None:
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


def calibrate() -> None:
    with core() as app:
        loads, _, refusal = app.measurement.run(note)
        if refusal:
            note(refusal.message)
        for drive in app.doctor.examine(fresh=False).drives:
            say(f"Drive {drive.mount}: {drive}")
        say(f"Forecasts now rest on {loads} measured loads.")


def list_engines(as_json: bool) -> None:
    with core() as app:
        builds = app.engines.builds()
    if as_json:
        print_json([build._asdict() for build in builds])
    else:
        rows = [
            (b.name, "in use" if b.in_use else "installed" if b.installed else "", b.about)
            for b in builds
        ]
        table(("Engine", "State", "For"), rows)


def install_engine(name: str | None) -> None:
    with core() as app:
        engines = app.engines
        with progress_bar() as report:
            if name:
                engines.install(name, report)
            else:
                for fault in engines.install_best(report):
                    note(fault)
        say(
            f"Preheat now uses the {engines.in_use} engine. “preheat engine use bundled” goes back."
        )


def use_engine(name: str) -> None:
    with core() as app:
        app.engines.use(name)
    say(f"Preheat now uses the {name} engine.")
