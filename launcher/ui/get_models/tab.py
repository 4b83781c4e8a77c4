"""Finding something to download: suggestions, a search, a pasted link or a typed size."""

import re

from PySide6.QtWidgets import QWidget

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.common.parsing import parse_size
from launcher.common.units import parameters_text, size_text
from launcher.hub.listing import Catalogue, SearchHit
from launcher.hub.reference import Reference
from launcher.hub.suggestions import sized_offer, suggestions
from launcher.ui.background import Background
from launcher.ui.get_models.comparison import ComparisonPane
from launcher.ui.widgets.basics import Label, button, column, field, row
from launcher.ui.widgets.table import Cell, Row, Table

_SUGGESTED = "Suggestions. Nothing is fetched until you search or look one up."


def _typed_size(text: str) -> int | None:
    """Reads a size only with a unit: a bare “7” or “8B” is more likely part of a name."""
    is_size = re.fullmatch(r"[\d.,_' ]+[mgt]i?b", text, re.IGNORECASE)
    return parse_size(text, memory=False) if is_size else None


def _repository_row(repository: str, about: str, figure: str) -> Row:
    owner, _, name = repository.partition("/")
    below = " · ".join(filter(None, (about, owner)))
    title = Cell(name, below, hint=f"{repository}\n{about}", strong=True)
    return Row(repository, (title, Cell(figure)))


class GetModels(QWidget):
    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self._background = background
        self._remote = app.remote
        self._suggestions = {found.repository: found for found in suggestions()}
        self._searched = False
        self.pane = ComparisonPane(app, background)
        self.query = field(
            "Search, link or size", "Search, paste a link, or type a size such as 9 GB"
        )
        self.query.returnPressed.connect(self._go)
        self.query.textChanged.connect(lambda text: None if text else self._suggest())
        self.table = Table(
            "Repositories", {"Repository": None, "": "888M downloads"}, expendable=(1,)
        )
        self.table.picked.connect(self._pick)
        self._status = Label(muted=True, wrap=True)
        search = row(self.query, button("Search", self._go))
        self.setLayout(column(search, self.table, self._status, grow=self.table))
        self.setFocusProxy(self.query)
        self._suggest()

    def _suggest(self) -> None:
        self._searched = False
        rows = []
        for name, found in self._suggestions.items():
            smallest = f"from {size_text(min(found.sizes_gb.values()) * 1e9)}"
            rows.append(_repository_row(name, f"{found.parameters} · {found.about}", smallest))
        self.table.display(rows, None)
        self._status.setText(_SUGGESTED)

    def _pick(self, repository: str) -> None:
        if self._searched:
            self.pane.look_up(Reference(repository))
        else:
            self.pane.compare(self._suggestions[repository].catalogue(), Reference(repository))

    def search(self, words: str) -> None:
        self.query.setText(words)
        self._go()

    def _go(self) -> None:
        text = self.query.text().strip()
        try:
            reference, size = self._remote.reference(text), _typed_size(text)
        except PreheatError as error:
            self._status.setText(error.message)
            self.pane.clear(error.message, "bad")
            return
        if reference:
            self.pane.look_up(reference)
        elif size:
            self.pane.compare(Catalogue("Any model of that size", (sized_offer(size),)))
        elif text:
            self._status.setText("Searching…")
            self._background.run(
                "search",
                lambda: self._remote.search(text),
                self._list,
                lambda error: self._status.setText(error.message),
            )

    def _list(self, hits: list[SearchHit]) -> None:
        self._searched = True
        rows = []
        for hit in hits:
            figure = "" if hit.downloads is None else f"{parameters_text(hit.downloads)} downloads"
            rows.append(_repository_row(hit.id, "", figure))
        self.table.display(rows, None)
        if hits:
            self._status.setText("Most downloaded first. Pick one to compare its files.")
        else:
            self._status.setText("Nothing found. Try fewer words.")
