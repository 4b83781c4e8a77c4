"""`list`, `estimate` and `get`."""

import os
from typing import TYPE_CHECKING

from msgspec.structs import replace

from launcher.app import Preheat
from launcher.cli.core import core, count_running_models
from launcher.cli.output import note, print_json, progress_bar, say, table
from launcher.common.errors import PreheatError
from launcher.common.parsing import parse_path, unquote
from launcher.common.phases import LOAD_PHASES, PHASE_LABELS
from launcher.common.units import UNKNOWN, about_text, counted, parameters_text, size_text
from launcher.forecast.advice import wording
from launcher.forecast.estimate import Estimate
from launcher.forecast.machine.machine import WhatIf
from launcher.forecast.memory.fit import VERDICTS
from launcher.forecast.memory.footprint import longest_context
from launcher.hub.offer import STARTER_REPOSITORY
from launcher.library.downloads import Transfer
from launcher.library.scanning.stores import Root
from launcher.models.model import NOT_MODELS, Facts
from launcher.models.tuning import Tuning

if TYPE_CHECKING:
    from launcher.app.tasks.remote import Comparison
    from launcher.hub.listing import Catalogue
    from launcher.hub.reference import Reference


def list_models(folders: list[str], as_json: bool) -> None:
    roots = [Root(parse_path(folder)) for folder in folders]
    with core(needs_settings=not roots) as app:
        listing = app.library.scan(roots) if roots else app.library.rescan()
    if roots and not any(os.path.lexists(root.path) for root in roots):
        raise PreheatError(
            f"{roots[0].path} does not exist. Check the spelling, or connect its drive."
        )
    for notice in listing.notices:
        note(notice)
    for other in listing.others:
        if other.facts.kind != "projector":
            note(f"{other.name} is left out: it is {NOT_MODELS[other.facts.kind]}.")
    if as_json:
        print_json(
            [
                {
                    "name": model.name,
                    "path": model.path,
                    "size_bytes": model.size_bytes,
                    "architecture": model.facts.architecture,
                    "quantization": model.facts.quantization,
                    "problem": model.problem,
                    "parameters": model.facts.parameters,
                    "source": model.source,
                    "kind": None if model.problem else model.facts.kind,
                    "aliases": model.aliases,
                    "caveats": [caveat.text for caveat in model.preset.caveats],
                    "license": model.license,
                }
                for model in listing.models
            ]
        )
    elif listing.models:
        rows = [
            (
                ", ".join(m.listed_names),
                parameters_text(m.facts.parameters),
                m.facts.quantization or UNKNOWN,
                size_text(m.size_bytes),
                m.source,
                m.problem or " ".join(caveat.text for caveat in m.preset.caveats),
            )
            for m in listing.models
        ]
        problems = "Note" if any(row[-1] for row in rows) else ""
        problems = "Problem" if any(model.problem for model in listing.models) else problems
        table(
            ("Name", "Parameters", "Quantization", "Size", "Source", problems), rows, right=(1, 3)
        )
    else:
        say("No models found. Name a folder, or run “preheat get starter”.")


def _print_estimate(estimate: Estimate, prompt: int | None) -> None:
    load, fit = estimate.load, estimate.fit
    say(
        f"{estimate.model.name} · {size_text(estimate.model.size_bytes)} · {estimate.drive.label}\n"
    )
    say(f"{wording.load_headline(load)}\n{wording.load_detail(load)}\n")
    rows = [(PHASE_LABELS[p], about_text(load.phases[p]), load.basis[p]) for p in LOAD_PHASES]
    table(("Phase", "Cold", "Rests on"), rows, right=(1,))
    if sentence := wording.first_use_sentence(load):
        say(sentence)
    say(f"\n{wording.fit_headline(estimate)}")
    say(
        " · ".join(
            filter(
                None, (f"Context {fit.buffers.context:,}", wording.largest_context_text(estimate))
            )
        )
    )
    if not estimate.rough:
        say("\n".join([*wording.memory_lines(estimate), wording.memory_basis(estimate)]))
    if lines := wording.speed_lines(estimate, prompt):
        say("\n".join(["", *lines]))
    if sentence := wording.unload_sentence(estimate.neighbours):
        say(f"\n{sentence}")
    for warning in estimate.warnings:
        say(f"\nWarning: {warning.message}")
        for fix in warning.fixes:
            say(f"  Fix: {fix.label}")


def _reference(app: Preheat, text: str) -> "Reference":
    reference = app.remote.reference(text)
    if reference is None:
        raise PreheatError(
            f"“{text}” is not a model on the Hub. Name one as owner/repository, "
            "or paste its address.",
            "bad-reference",
        )
    return reference


def _compare(app: Preheat, catalogue: "Catalogue", tuning: Tuning, what_if: WhatIf) -> "Comparison":
    note(f"Reading {counted(len(catalogue.offers), 'header')}…")
    return list(app.remote.comparisons(catalogue, tuning, what_if))[-1]


def _print_comparison(catalogue: "Catalogue", comparison: "Comparison", prompt: int | None) -> None:
    rows = [
        (
            ("* " if choice is comparison.best else "  ") + choice.offer.label,
            size_text(choice.offer.size),
            about_text(choice.download_seconds),
            about_text(choice.estimate.load.cold_seconds),
            about_text(choice.estimate.load.cached_seconds),
            f"{choice.estimate.fit.max_context:,}" if choice.estimate.fit.max_context else "none",
            str(choice.estimate.speed or UNKNOWN),
            *([about_text(choice.estimate.first_token(prompt).warm_seconds)] if prompt else []),
            choice.estimate.model.problem
            or VERDICTS[choice.estimate.fit.verdict] + (", already here" if choice.here else ""),
        )
        for choice in comparison.choices
    ]
    say(f"{catalogue.title}\n")
    heads = ["  File", "Size", "Download", "Cold load", "Cached", "Largest context", "Speed"]
    heads += ["First token"] if prompt else []
    table([*heads, "Fit"], rows, right=range(1, len(heads)))
    say(f"\n{comparison.reason}\n{comparison.upgrades}\n{comparison.basis}")
    if comparison.left_out:
        say(comparison.left_out)


def _is_remote(text: str) -> bool:
    """A mistyped path is not sent to the Hub."""
    first = unquote(text).replace("\\", "/").partition("/")
    return bool(first[1] and first[0].strip(".~")) and not os.path.isdir(first[0] + "/")


def _holding(tuning: Tuning, prompt: int | None, facts: Facts) -> Tuning:
    """Returns the settings with the context grown as that prompt would grow it."""
    if prompt is None or prompt <= tuning.context_for(facts):
        return tuning
    if tuning.context or prompt > longest_context(facts):
        limit = tuning.context_for(facts) if tuning.context else longest_context(facts)
        raise PreheatError(
            f"A prompt of {prompt:,} tokens does not fit a context of {limit:,}. "
            "Lower --prompt, or raise --ctx."
        )
    return replace(tuning, context=prompt)


def estimate(
    text: str, changes: dict[str, object], what_if: WhatIf, prompt: int | None, as_json: bool
) -> None:
    with core() as app:
        count_running_models(app)
        model = app.library.find(text) if _is_remote(text) else app.library.resolve(text)
        if model:
            tuning = _holding(
                replace(app.selection.tuning_of(model), **changes), prompt, model.facts
            )
            found = app.forecasts.estimate(model, tuning, what_if)
        else:
            catalogue = app.remote.catalogue(_reference(app, text))
            tuning = _holding(replace(Tuning(), **changes), prompt, Facts())
            if not catalogue.one_file_named:
                comparison = _compare(app, catalogue, tuning, what_if)
                return (
                    print_json(comparison.as_json(catalogue, prompt))
                    if as_json
                    else _print_comparison(catalogue, comparison, prompt)
                )
            found = app.remote.sharp(catalogue.offers[0], tuning, what_if)
    return print_json(found.as_json(prompt)) if as_json else _print_estimate(found, prompt)


def get(text: str) -> None:
    with core() as app:
        offer = None
        if unquote(text).lower() not in ("starter", STARTER_REPOSITORY.lower()):
            offer, reason = app.remote.choose(_reference(app, text))
            if reason:
                note(reason)
        order = app.downloads.order(offer)
        with progress_bar() as report:

            def show(transfer: Transfer) -> None:
                report(transfer.activity, transfer.done, transfer.total or 0)

            app.downloads.changed.connect(show)
            app.downloads.start(order)
            path = app.downloads.wait(order)
    say(str(path))
