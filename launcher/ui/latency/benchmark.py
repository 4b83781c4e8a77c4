"""The button that runs the benchmark, and the chart of its latest result."""

import threading
import time

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QWidget

from launcher.app import Preheat
from launcher.app.tasks.bench import PASS_LABELS, Bench
from launcher.common.errors import PreheatError
from launcher.common.phases import REQUEST_PHASES
from launcher.common.units import seconds_text, speed_text
from launcher.ui.background import Background
from launcher.ui.parts.cells import legend_of, phases_text
from launcher.ui.widgets.bars import BarRows, Legend
from launcher.ui.widgets.basics import Label, button, column, row
from launcher.waits.records import BenchRun


class BenchmarkButton(QWidget):
    finished = Signal()

    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self._app = app
        self._background = background
        self._stop: threading.Event | None = None
        hint = "Reloads this model cold, cached and without warm-up, then times the warm state."
        self._button = button("Run benchmark", self._toggle, hint=hint)
        self._progress = Label(muted=True, wrap=True)
        self.setLayout(row(self._button, self._progress, grow=self._progress))

    def _toggle(self) -> None:
        model = self._app.selection.chosen
        if self._stop:
            self._stop.set()
        elif model and not model.problem:
            stop = self._stop = threading.Event()
            report = self._background.on_gui(self._progress.setText)
            self._button.setText("Stop benchmark")
            self._background.run(
                "bench", lambda: self._app.benchmark.run(model, report, stop), self._end, self._end
            )
        else:
            self._background.failed.emit("Choose a model in the list first.")

    def _end(self, result: Bench | PreheatError) -> None:
        self._stop = None
        self._button.setText("Run benchmark")
        self._progress.setText("")
        if isinstance(result, Bench):
            self.finished.emit()
        elif result.code != "cancelled":
            self._background.failed.emit(result.message)


class BenchmarkCard(QFrame):
    """It is hidden while the chosen model has no result."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("card")
        self._title, self._notes = Label(wrap=True), Label(muted=True, wrap=True)
        self._rows, self._legend = BarRows(), Legend(REQUEST_PHASES)
        self.setLayout(column(self._title, self._rows, self._legend, self._notes, spacing=5))
        self.setContentsMargins(16, 12, 16, 14)
        self.hide()

    def display(self, run: BenchRun | None) -> None:
        self.setVisible(run is not None)
        if run is None:
            return
        when = time.strftime("%d %b, %H:%M", time.localtime(run.at))
        self._title.setText(f"Benchmark of {run.model} ({when}): the first token of one request")
        totals = {name: sum(phases.values()) for name, phases in run.waits.items()}
        rows = []
        for name, phases in run.waits.items():
            ordered = {phase: phases.get(phase, 0.0) for phase in REQUEST_PHASES}
            figure, hint = seconds_text(totals[name]), phases_text(ordered, measured=True)
            rows.append((PASS_LABELS[name], ordered, max(totals.values()), figure, hint))
        self._rows.display(rows)
        self._legend.display(legend_of(run.waits.values()))
        speed = run.tokens_per_second and f"Replies: {speed_text(run.tokens_per_second)} tokens/s."
        self._notes.setText(" ".join(filter(None, (speed or "", *run.notes))))
