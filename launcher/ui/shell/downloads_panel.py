"""The downloads that are under way."""

from PySide6.QtWidgets import QProgressBar, QWidget

from launcher.app import Preheat
from launcher.common.units import about_text, rate_text, size_text
from launcher.library.downloads import Transfer
from launcher.models.names import stem
from launcher.storage.downloads import DownloadOrder
from launcher.ui.background import Background
from launcher.ui.widgets.basics import ElidedLabel, Label, button, card, column, row


def _status(transfer: Transfer) -> str:
    if transfer.error:
        return transfer.error.message
    words = ["Paused" if transfer.state == "paused" else transfer.activity.capitalize()]
    if transfer.total:
        words.append(f"{size_text(transfer.done)} of {size_text(transfer.total)}")
    if transfer.rate and transfer.activity == "downloading":
        words.append(rate_text(transfer.rate))
        words.append(f"{about_text(max(1.0, transfer.seconds_left or 0))} left")
    return " · ".join(words)


class _Entry(QWidget):
    def __init__(self, app: Preheat, background: Background, order: DownloadOrder) -> None:
        super().__init__()
        self._running = False
        self._status = Label(muted=True, wrap=True)
        self._bar = QProgressBar(textVisible=False, maximum=1000)
        self._bar.setAccessibleName("Download progress")
        self._toggle = button(
            "Pause", lambda: (app.downloads.pause if self._running else app.downloads.start)(order)
        )
        discard = button(
            "Discard",
            lambda: background.run(f"discard {order.path}", lambda: app.downloads.discard(order)),
        )
        name = ElidedLabel(stem(order.path.name), scale=1)
        heading = row(name, self._toggle, discard, grow=name)
        self.setLayout(column(card(heading, self._bar, self._status, spacing=5)))

    def display(self, transfer: Transfer) -> None:
        self._running = transfer.state == "running"
        self._toggle.setText({"running": "Pause", "failed": "Retry"}.get(transfer.state, "Resume"))
        self._bar.setValue(1000 * transfer.done // transfer.total if transfer.total else 0)
        self._status.setText(_status(transfer))


class DownloadsPanel(QWidget):
    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self._app = app
        self._background = background
        self._entries: dict[DownloadOrder, _Entry] = {}
        self._stack = column(spacing=6)
        self.setLayout(self._stack)
        background.relay(app.downloads.changed, self.refresh)
        self.refresh()

    def refresh(self, *_: object) -> None:
        transfers = tuple(self._app.downloads.transfers.items())
        unfinished = {order: transfer for order, transfer in transfers if transfer.state != "done"}
        for order in self._entries.keys() - unfinished.keys():
            self._entries.pop(order).deleteLater()
        for order, transfer in unfinished.items():
            if order not in self._entries:
                self._entries[order] = _Entry(self._app, self._background, order)
                self._stack.addWidget(self._entries[order])
            self._entries[order].display(transfer)
        if self.parent() or not unfinished:  # without a parent, showing it would open a window
            self.setVisible(bool(unfinished))
