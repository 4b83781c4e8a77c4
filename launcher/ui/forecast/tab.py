"""How long the chosen model takes to load, whether it fits, and what to change if it does not."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace
from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLayout, QWidget

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.common.parsing import parse_context
from launcher.forecast.advice import wording
from launcher.forecast.curve import Point, curve_of
from launcher.forecast.estimate import Estimate
from launcher.forecast.estimating import estimate_of
from launcher.forecast.inputs import Inputs
from launcher.forecast.machine.what_if import WhatIf
from launcher.forecast.memory.footprint import longest_context
from launcher.models.tuning import Tuning
from launcher.storage.settings import Settings
from launcher.ui.background import Background
from launcher.ui.forecast.cards import LoadBars, MemoryBars
from launcher.ui.forecast.context_slider import ContextSlider
from launcher.ui.forecast.tuning_form import TuningForm
from launcher.ui.parts.crowd import on_change_of_crowd
from launcher.ui.parts.curves import Curves
from launcher.ui.parts.engine_installer import EngineInstaller
from launcher.ui.parts.measure_button import MeasureButton
from launcher.ui.parts.mover import Mover
from launcher.ui.parts.what_if import WhatIfBar
from launcher.ui.theme import Tone
from launcher.ui.widgets.basics import Label, button, card, column, field, row, scrolling, tip
from launcher.ui.widgets.callout import Actions, Callout, Callouts
from launcher.ui.widgets.switch import Switch

if TYPE_CHECKING:
    from launcher.app.tasks.model_files import FasterDrive

_SETTLE_MILLISECONDS = 400  # a kept model reloads when its context changes
_CONTEXT_MEANING = (
    "How many tokens of conversation the model can hold. A token is about three quarters of a word."
)


class ForecastTab(QWidget):
    def __init__(
        self,
        app: Preheat,
        background: Background,
        mover: Mover,
        installer: EngineInstaller,
        what_if: WhatIfBar,
    ) -> None:
        super().__init__()
        self._mover = mover
        self._installer = installer
        self._faster = Callout()
        mover.changed.connect(self.refresh)
        self._app = app
        self._background = background
        self._inputs: Inputs | None = None
        self._tuning = Tuning()
        self._imagined: dict[str, Tuning] = {}  # by path: what was tried during this what-if
        self._imagines = what_if.is_on  # other hardware is chosen
        self._shows_what_if = False  # the figures on show are for other hardware
        self.estimate: Estimate | None = None
        self._settle = QTimer(self, singleShot=True, interval=_SETTLE_MILLISECONDS)
        self._settle.timeout.connect(self._commit)
        self.question, self._document = Label(scale=1.55, wrap=True), Label(wrap=True)
        self.headline, self._detail = Label(scale=1.2, wrap=True), Label(muted=True, wrap=True)
        self._load_bars, self._load_basis = LoadBars(), Label(muted=True, wrap=True)
        self.verdict, self._memory_bars = Label(scale=1.2, wrap=True), MemoryBars()
        self._memory_basis, self._fits_up_to = Label(muted=True, wrap=True), Label(muted=True)
        self.slider = ContextSlider()
        self.slider.moved.connect(self._slide)
        self.context = field("Context in tokens", entered=self._type_context)
        self.context.setFixedWidth(self.fontMetrics().horizontalAdvance("8,888,888") + 24)
        self.grows = Switch(
            "Grows as needed",
            self._let_grow,
            "Starts with a small context, and makes it larger when a conversation needs that. "
            "A context that you set is a limit.",
        )
        self._warnings = Callouts()
        self.curves = Curves()
        self._points: list[Point] = []
        self._form, self.what_if = TuningForm(), what_if
        self._form.changed.connect(self._tune)
        self._form.refused.connect(background.failed)
        self._form.more_wanted.connect(self._open_more)
        self.what_if.changed.connect(self._what_if_changed)
        self._arrange()
        for signal in (app.library.changed, app.telemetry.learned):
            background.relay(signal, self.refresh)
        on_change_of_crowd(app, background, self.refresh)
        background.relay(app.settings.changed, self._settings_changed)

    def _arrange(self) -> None:
        context_label = Label("Context", muted=True)
        context_label.setToolTip(tip(_CONTEXT_MEANING))
        measure = MeasureButton(self._app, self._background)
        self._lead_card = card(self.question, self._document, spacing=2)
        self._load_card = card(
            column(self.headline, self._detail, spacing=2),
            self._load_bars,
            row(self._load_basis, measure, grow=self._load_basis),
        )
        context_controls = (context_label, self.slider, self.context, self._fits_up_to)
        self._fit_card = card(
            self.verdict,
            row(*context_controls, spacing=10, grow=self.slider),
            self._memory_bars,
            row(self._memory_basis, self.grows, grow=self._memory_basis),
        )
        self._curves_card = card(self.curves, grow=self.curves)
        form = card(self._form)
        place = column()
        toggle = button("Model settings", partial(self._toggle, form, place))
        toggle.setCheckable(True)
        page = column(
            self._lead_card,
            self._load_card,
            self._faster,
            self._fit_card,
            self._warnings,
            self._curves_card,
            place,
            None,
            spacing=10,
        )
        page.setStretchFactor(self._curves_card, 1000)
        self._scroll = scrolling(page, "Forecast")
        self.setLayout(column(self._scroll, row(toggle, self.what_if.opener(), None)))
        self._await("Forecasting…")

    def _toggle(self, section: QWidget, place: QLayout) -> None:
        """A section joins the tab when it is first wanted, because styling its fields is slow."""
        wanted = section.isHidden()
        if section.parent() is None:
            place.addWidget(section)
        section.setVisible(wanted)
        if section.isVisible():
            QTimer.singleShot(50, self, lambda: self._scroll.ensureWidgetVisible(section))

    def _open_more(self) -> None:
        from launcher.ui.dialogs.defaults import DefaultsDialog  # start-up does without

        if model := self._app.selection.chosen:
            DefaultsDialog(self._app, self._background, model, self).open()

    def showEvent(self, event: QShowEvent) -> None:
        if self._app.library.scanned:
            self.refresh()

    def _settings_changed(self, before: Settings, after: Settings) -> None:
        declined = before.offer_gpu_engine != after.offer_gpu_engine
        if declined or before.chosen != after.chosen or before.differs_in_forecasts(after):
            self.refresh()

    def _what_if_changed(self) -> None:
        if self._settle.isActive():
            self._tune(self._tuning)
        self._imagines = self.what_if.is_on
        if not self._imagines:
            self._imagined.clear()
        self.refresh()

    def _await(self, text: str, tone: Tone = "muted") -> None:
        self._inputs = self.estimate = None
        self._faster.display("")
        self._lead_card.hide()
        self._load_card.hide()
        self._fit_card.hide()
        self._curves_card.hide()
        self._form.setEnabled(False)
        self._warnings.display([(text, tone, ())])

    def refresh(self, *_: object) -> None:
        app, model = self._app, self._app.selection.chosen
        if not self.isVisible():
            return
        left_behind = self._inputs and model and model.path != self._inputs.model.path
        if left_behind and self._settle.isActive():
            self._tune(self._tuning)
        if model is None or model.problem:
            self._background.run("forecast", lambda: None)  # outdates a forecast that is on its way
            if model and model.problem:
                self._await(model.problem, "bad")
            else:
                self._await("Choose a model in the list.")
            return
        tuning = self._imagined.get(model.path, app.selection.tuning_of(model))
        what_if = self.what_if.value
        receive = partial(self._receive, what_if)
        publish = self._background.on_gui(receive)

        def work() -> tuple[Inputs, Estimate, list[Point]]:
            quick = app.forecasts.inputs(model, tuning, what_if, ask=False)
            if not self._inputs or self._inputs.model != model:
                publish((quick, estimate_of(quick, tuning), []))
            inputs = app.forecasts.inputs(model, tuning, what_if)
            return inputs, app.forecasts.refine(inputs, tuning), curve_of(inputs, tuning)

        self._background.run("forecast", work, receive)
        if self._inputs is None or self._inputs.model.key != model.key:
            self._faster.display("")
        wanted = what_if == WhatIf() and not self._mover.is_moving
        self._background.run(
            "faster-drive",
            lambda: app.model_files.faster_drive(model) if wanted else None,
            self._offer,
        )

    def _offer(self, faster: "FasterDrive | None") -> None:
        if faster and self._app.selection.chosen == faster.model:
            move = partial(self._mover.take, faster.model, faster.folder)
            self._faster.display(faster.sentence, "accent", [("Move it there", move)], beside=True)
        else:
            self._faster.display("")

    def _receive(self, what_if: WhatIf, result: tuple[Inputs, Estimate, list[Point]]) -> None:
        inputs, estimate, points = result
        chosen = self._app.selection.chosen
        if chosen and chosen.path == inputs.model.path and not self._settle.isActive():
            self._inputs, self._tuning, self._points = inputs, estimate.tuning, points
            self._shows_what_if = what_if != WhatIf()
            self._display(inputs, estimate)

    def _slide(self, context: int) -> None:
        if self._inputs:
            self._tuning = replace(self._tuning, context=context)
            self._display(self._inputs, estimate_of(self._inputs, self._tuning))
            self._settle.start()

    def _let_grow(self, on: bool) -> None:
        if self.estimate:
            context = None if on else self.estimate.fit.buffers.context
            self._tune(replace(self._tuning, context=context))

    def _commit(self) -> None:
        if self.slider.isSliderDown():
            self._settle.start()
        else:
            self._tune(self._tuning)

    def _type_context(self, text: str) -> None:
        try:
            self._slide(parse_context(text))
        except PreheatError as error:
            self._background.failed.emit(error.message)
            self.refresh()

    def _tune(self, tuning: Tuning) -> None:
        """Saves only what was chosen for the real machine, with its figures on show."""
        self._settle.stop()
        if not self._inputs:
            return
        if self._imagines:
            self._imagined[self._inputs.model.path] = tuning
        elif not self._shows_what_if:
            self._app.selection.tune(self._inputs.model, tuning)
        self.refresh()

    def _display(self, inputs: Inputs, estimate: Estimate) -> None:
        self.estimate = estimate
        load, fit = estimate.load, estimate.fit
        pending = estimate.rough and not inputs.failure
        imagined = "What if: " if self.what_if.is_on else ""
        self.question.setText(imagined + wording.question_headline(estimate))
        self._document.setText(wording.document_sentence(estimate))
        self._lead_card.setVisible(estimate.pace is not None)
        self.headline.setText(imagined + wording.load_headline(load))
        detail = f"{wording.load_detail(load)} {wording.first_use_sentence(load)}"
        self._detail.setText(detail.strip())
        self._load_bars.display(load)
        basis = f"Disk {load.basis['disk']}. The rest {load.basis['prepare']}."
        self._load_basis.setText(f"{wording.record_sentence(load)} {basis}".strip())
        verdict = "Checking whether it fits…" if pending else wording.fit_headline(estimate)
        self.verdict.setText(verdict)
        fits_up_to = None if pending else fit.max_context
        self.slider.display(fit.buffers.context, longest_context(inputs.model.facts), fits_up_to)
        if not self.context.isModified():
            self.context.setText(f"{fit.buffers.context:,}")
        self._fits_up_to.setText("" if pending else wording.largest_context_text(estimate))
        self.grows.setChecked(estimate.tuning.context is None)
        self._memory_bars.display(estimate)
        self._memory_bars.setVisible(not inputs.failure)
        notes = "" if pending else wording.memory_notes(estimate)
        self._memory_basis.setText(f"{notes} {wording.memory_basis(estimate)}".strip())
        self._form.display(inputs, estimate)
        self._form.setEnabled(True)
        entries: list[tuple[str, Tone, Actions]] = []
        for warning in () if pending else estimate.warnings:
            actions: Actions = [
                (fix.label, partial(self._tune, fix.tuning)) for fix in warning.fixes
            ]
            if warning.code == "gpu-unused":
                if self._app.settings.now.offer_gpu_engine:  # the window's own offer is showing
                    continue
                actions = [("Use my GPU", self._installer.take)]
            entries.append((warning.message, "warn", actions))
        self._warnings.display(entries)
        self._load_card.show()
        self._fit_card.show()
        charted = bool(estimate.pace) and len(self._points) > 1
        if charted:
            self.curves.display(estimate, self._points)
        self._curves_card.setVisible(charted)
