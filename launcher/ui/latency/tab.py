"""What requests really waited, and why."""

import importlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QEvent, QTimer
from PySide6.QtGui import QImage, QPainter, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QBoxLayout, QFileDialog, QWidget

from launcher.app import Preheat
from launcher.app.tasks.remedies import Explanation
from launcher.common.files import replacing
from launcher.models.model import Model
from launcher.models.names import printable
from launcher.storage.settings import Settings
from launcher.telemetry.timeline import BENCHMARK, Scope, Timeline
from launcher.ui.background import Background
from launcher.ui.latency.benchmark import BenchmarkButton, BenchmarkCard
from launcher.ui.latency.overview import Overview
from launcher.ui.latency.rows import COLUMNS, ending, rows_of
from launcher.ui.latency.running import RunningRequests
from launcher.ui.parts.cells import legend_of
from launcher.ui.theme import colour
from launcher.ui.widgets.bars import Legend
from launcher.ui.widgets.basics import (
    Choice,
    Label,
    ask_for_text,
    button,
    card,
    column,
    row,
    scrolling,
)
from launcher.ui.widgets.callout import Callout
from launcher.ui.widgets.switch import Switch
from launcher.ui.widgets.table import Row, Table
from launcher.waits.replay import Alternative
from launcher.waits.totals import SERIES, series_of
from launcher.waits.wording import breakdown

if TYPE_CHECKING:
    from launcher.ui.latency.charts import LatencyCharts

_REDRAW_MILLISECONDS = 400
_CPU_SHARE = 0.1  # of a core, for following a long history while a model needs the rest
_DAY = 86_400
_LONGEST_NAME = 40
_PERIODS = {"Last 24 hours": _DAY, "Last 7 days": 7 * _DAY, "All time": None}
_WIDE = 980  # from here on fixes stand beside their explanation
_TALL = 620  # below this the totals would push the chart and the list out of sight
_MOST_FIXES_BESIDE = 2  # more would leave the explanation no room


class _Found(NamedTuple):
    timeline: Timeline
    rows: list[Row]
    alternatives: list[Alternative]
    model: Model | None  # whose idle time those would replace; None is the default
    seconds: float  # that finding it took


def _stacked(parts: list[QImage]) -> QImage:
    width, height = max(part.width() for part in parts), sum(part.height() for part in parts)
    image, top = QImage(width, height, QImage.Format.Format_RGB32), 0
    image.fill(colour("window"))
    with QPainter(image) as painter:
        for part in parts:
            painter.drawImage(part.rect().translated((width - part.width()) // 2, top), part)
            top += part.height()
    return image


class LatencyTab(QWidget):
    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self._app = app
        self._background = background
        self._shown: Timeline | None = None
        self._picked: int | None = None
        self._latest_slow: int | None = None
        self._said: object = None  # so that a refresh does not replace a button under the mouse
        self._shows_benchmark = False  # it has just ended, so the page scrolls to it
        self.charts: LatencyCharts | None = None
        self.overview, self.why = Overview(app), Callout()
        self.sentence = Label(wrap=True)
        self._legend, self._canvas, self._details = Legend(SERIES), column(), column()
        self._cards = (
            card(self._legend, self._canvas, spacing=4, grow=self._canvas),
            card(self.sentence, self._details, spacing=4, grow=self._details),
        )
        self.table = Table("Requests, loads and unloads", COLUMNS, expendable=(4, 1))
        self.table.setMinimumHeight(240)
        self.table.picked.connect(self._pick)
        self._model, self._client = (
            Choice(name, [(f"All {name.lower()}s", None)], self.refresh)
            for name in ("Model", "Client")
        )
        self._period = Choice("Period", _PERIODS.items(), self.refresh)
        self._only_slow = Switch("Only slow", self.refresh, "In the chart and the list.")
        self._rename = button("Rename…", self._rename_client, hint="Renames the chosen client.")
        self.running, self.benchmark = RunningRequests(app, background), BenchmarkCard()
        self._bench_button = BenchmarkButton(app, background)
        self._bench_button.finished.connect(self._benchmarked)
        self._save = button("Save chart…", self._save_chart)
        self._arrange()
        self._soon = QTimer(self, singleShot=True, interval=_REDRAW_MILLISECONDS)
        self._soon.timeout.connect(self._refresh_when_free)
        told = app.telemetry
        for signal in (told.recorded, told.refused, told.transitioned):
            background.relay(signal, self._refresh_soon)
        background.relay(app.settings.changed, self._settings_changed)

    def _arrange(self) -> None:
        policy = Choice.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        for choice in (self._model, self._client):  # a long name must not widen the window
            choice.setSizeAdjustPolicy(policy)
            choice.setMinimumContentsLength(8)
            choice.setMaximumWidth(320)
        filters = row(self._model, self._client, self._rename, self._period, self._only_slow, None)
        filters.setStretch(0, 30)
        filters.setStretch(1, 20)
        export = button("Export CSV…", self._export)
        tools = row(self._bench_button, export, self._save, grow=self._bench_button)
        panes = row(self._cards[0], self.table, spacing=10, grow=self.table)
        panes.setStretch(0, 1)
        self._top = column(card(self.overview), panes, spacing=10, grow=panes)
        parts = column(self._top, self._cards[1], self.benchmark, spacing=10, grow=self._top)
        page = self._page = scrolling(parts, "Latency")
        self.setLayout(column(self.running, filters, page, self.why, tools, grow=page))
        for widget in (*self._cards, self._rename):
            widget.hide()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._order()

    def _order(self) -> None:
        """In a low window the chart and the list come before the totals, if there is a chart."""
        way, charted = QBoxLayout.Direction, not self._cards[0].isHidden()
        is_low = charted and self.height() < _TALL
        self._top.setDirection(way.BottomToTop if is_low else way.TopToBottom)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange and self.charts:
            self._refresh_soon()

    def _settings_changed(self, before: Settings, after: Settings) -> None:
        if (before.idle, before.idle_times) != (after.idle, after.idle_times) and self.isVisible():
            self.refresh()
        else:
            self._refresh_soon()

    def _refresh_soon(self, *_: object) -> None:
        if self.isVisible() and not self._soon.isActive():
            self._soon.start()

    def _refresh_when_free(self) -> None:
        """Refreshes the tab, but puts that off while an earlier refresh or a load is running. A
        new refresh would discard the earlier one's result, and a load needs every core."""
        statuses = self._app.residents.snapshot.models.values()
        if self._background.is_busy("latency") or any(s.stage == "loading" for s in statuses):
            self._soon.start()
        else:
            self.refresh()

    def refresh(self, *_: object) -> None:
        app, span = self._app, _PERIODS[self._period.currentText()]
        model, client = (c.currentText() if c.value else None for c in (self._model, self._client))
        self._rename.setVisible(client not in (None, BENCHMARK))
        since = time.time() - span if span else 0.0
        scope = Scope(model, client, since, self._only_slow.isChecked())
        chosen = app.selection.chosen.name if app.selection.chosen else None

        def work() -> _Found:
            importlib.import_module("launcher.ui.latency.charts")
            started = time.thread_time()
            timeline = app.telemetry.timeline(scope, chosen)
            own = app.library.named(model) if model else None
            others = app.remedies.alternatives(since, own) if timeline.waits.requests else []
            return _Found(timeline, rows_of(timeline), others, own, time.thread_time() - started)

        if self.charts is None:
            self.overview.headline.setText("Loading the charts…")
        self._background.run("latency", work, self._display)

    def _display(self, found: _Found) -> None:
        if self.charts is None:
            from launcher.ui.latency.charts import LatencyCharts

            self.charts = LatencyCharts(self)
            self.charts.picked.connect(self._pick)
            self._canvas.addWidget(self.charts.canvas)
            self._details.addWidget(self.charts.details)
            # Filling them in the same go would hold the window up.
            QTimer.singleShot(5, self, partial(self._display, found))
            return
        self._shown = shown = found.timeline
        self._soon.setInterval(max(_REDRAW_MILLISECONDS, round(1000 * found.seconds / _CPU_SHARE)))
        for choice, names in ((self._model, shown.models), (self._client, shown.clients)):
            wanted = choice.value
            if not choice.view().isVisible():
                choice.offer([(choice.itemText(0), None), *((name, name) for name in names)])
                choice.select(wanted)
        self.overview.display(shown, found.alternatives, found.model)
        first = shown.first
        self.sentence.setText(f"{first.record.model}: {first.sentence}" if first else "")
        self.charts.display(shown.requests, first)
        for one in self._cards:  # empty axes would show a made-up scale
            one.setVisible(bool(shown.requests))
        self._order()
        self._save.setEnabled(bool(shown.requests))
        drawn = [series_of(record) for _, record in shown.requests]
        self._legend.display(legend_of([*drawn, first.cold] if first else drawn))
        self.benchmark.display(shown.benchmark)
        if self._shows_benchmark:
            self._shows_benchmark = False
            QTimer.singleShot(50, self, lambda: self._page.ensureWidgetVisible(self.benchmark))
        slow = max((number for number, record in shown.requests if record.is_slow), default=None)
        if slow != self._latest_slow or self._picked not in dict(shown.requests):
            self._latest_slow = self._picked = slow
        self.table.display(found.rows, self._picked)
        self._explain()

    def _pick(self, key: object) -> None:
        if isinstance(key, int):
            self._picked = key
            self.table.display(self.table.rows, key)
            self._explain()

    def _explain(self) -> None:
        """Explains the request that the user picked, until a later one is slow."""
        number = self._picked
        record = dict(self._shown.requests).get(number or 0) if self._shown else None
        if self.charts:
            self.charts.highlight(number)
        if record is None or not record.is_slow:
            self._background.run("explain", lambda: None)
            words = (
                record and f"Request {number}: {ending(record) or 'not slow'}. {breakdown(record)}"
            )
            self.why.display((words or "").strip(), "muted")
            return

        def show(why: Explanation) -> None:
            words = f"Why request {number}, to {record.model}, was slow: {why.text}"
            said = (words, [label for label, _ in why.actions])
            if said != self._said or self.why.label.text() != words:
                self._said = said
                fixes = [(label, partial(self._take, take)) for label, take in why.actions]
                beside = self.width() >= _WIDE and len(fixes) <= _MOST_FIXES_BESIDE
                self.why.display(words, "warn", fixes, beside=beside, width=self.width())

        self._background.run("explain", lambda: self._app.remedies.explain(record), show)

    def _take(self, remedy: Callable[[], object]) -> None:
        remedy()
        self._explain()

    def _rename_client(self) -> None:
        before = self._client.currentText()

        def rename(text: str) -> None:
            if after := printable(text).strip()[:_LONGEST_NAME]:
                settings = self._app.settings
                self._client.select(after)
                settings.update(client_names=settings.now.with_client_renamed(before, after))
                self.refresh()

        label = "The name for this client, in earlier requests too:"
        ask_for_text(self, "Rename client", label, before, rename)

    def _benchmarked(self) -> None:
        self._shows_benchmark = True
        self.refresh()

    def _ask_where(self, name: str, kind: str) -> Path | None:
        path, _ = QFileDialog.getSaveFileName(self, "Save as", str(Path.home() / name), kind)
        return Path(path) if path else None

    def _write_file(self, lane: str, path: Path, write: Callable[[], object]) -> None:
        self._background.run(lane, write, lambda _: self._background.said.emit(f"Saved {path}."))

    def _export(self) -> None:
        if path := self._ask_where("preheat-requests.csv", "CSV files (*.csv)"):
            self._write_file("export", path, lambda: self._app.telemetry.export_csv(path))

    def _save_chart(self) -> None:
        if not (path := self._ask_where("preheat-latency.png", "PNG images (*.png)")):
            return
        image = _stacked([one.grab().toImage() for one in self._cards])

        def write() -> None:
            with replacing(path) as draft:
                if not image.save(str(draft), "PNG"):  # type: ignore[call-overload]
                    raise OSError("The image could not be written")

        self._write_file("save-chart", path, write)
