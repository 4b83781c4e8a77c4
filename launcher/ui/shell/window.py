"""The main window. It paints the remembered list first, and starts everything else afterwards."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from PySide6.QtCore import QEvent, QTimer
from PySide6.QtGui import (
    QCloseEvent,
    QDragEnterEvent,
    QDropEvent,
    QKeySequence,
    QPaintEvent,
    QShortcut,
)
from PySide6.QtWidgets import (
    QApplication,
    QDialog,
    QSplitter,
    QStackedWidget,
    QSystemTrayIcon,
    QTabWidget,
    QWidget,
)

from launcher.app import Preheat
from launcher.common.turns import right_of_way
from launcher.forecast.advice.wording import listed
from launcher.library.downloads import Transfer
from launcher.models.model import Model
from launcher.server.service import Server
from launcher.ui import theme
from launcher.ui.background import Background
from launcher.ui.my_models.tab import MyModels
from launcher.ui.parts.engine_installer import EngineInstaller
from launcher.ui.parts.mover import Mover
from launcher.ui.parts.what_if import WhatIfBar
from launcher.ui.shell import pages
from launcher.ui.shell.downloads_panel import DownloadsPanel
from launcher.ui.shell.floating import Floating
from launcher.ui.shell.footer import Footer
from launcher.ui.shell.gpu_offer import GpuOffer
from launcher.ui.shell.header import ModelHeader
from launcher.ui.shell.messages import MessageBar
from launcher.ui.shell.port_notice import PortNotice
from launcher.ui.shell.top_bar import TopBar
from launcher.ui.shell.tray import Tray
from launcher.ui.shell.welcome import Welcome
from launcher.ui.widgets.basics import column, confirm, panel

if TYPE_CHECKING:
    from launcher.ui.get_models.tab import GetModels

_SIZE, _SCREEN_SHARE = (1240, 680), 0.8  # whichever is larger
_LIST_WIDTH = 480
_SETTLE_MILLISECONDS = 500


class Window(QWidget):
    def __init__(self, app: Preheat) -> None:
        super().__init__()
        theme.apply(app.settings.now.theme)
        app.settings.save_in_background()
        self.app = app
        self.background = background = Background(self)
        self._started = False
        self._dialog: QWidget | None = None
        self.tray: Tray | None = None
        self.setWindowTitle("Preheat")
        self.setAcceptDrops(True)
        self.server = Server(app)
        self.top_bar, self.header = TopBar(app, background), ModelHeader(app, background)
        self.footer = Footer(app, background, self.server)
        self.mover = Mover(app, background)
        self.messages = MessageBar(app, background)
        self.what_if = WhatIfBar(background)
        self.my_models = MyModels(app, background, self.mover, self.what_if)
        self.welcome = Welcome(app, background)
        installer = EngineInstaller(app, background)
        self.gpu_offer = GpuOffer(app, background, installer)
        self.port_notice = PortNotice(app, background, self.server.ports)
        self.pages = pages.make_pages(
            app,
            background,
            self._add_comparison,
            self._show_model,
            installer,
            self.mover,
            self.what_if,
        )
        self._comparison: QWidget | None = None
        self._arrange()
        self._connect()
        self._choose_pane()
        self.messages.show_settings_fault()

    def _arrange(self) -> None:
        self.lists, self.tabs, self._right = QTabWidget(), QTabWidget(), QStackedWidget()
        self.lists.tabBar().setAccessibleName("Lists of models")
        self.tabs.tabBar().setAccessibleName("Views of the chosen model")
        self.lists.addTab(self.my_models, "My models")
        for title, page in self.pages.items():
            (self.lists if title == "Get models" else self.tabs).addTab(page, title)
        self._views = panel(column(self.header, self.tabs, spacing=0, grow=self.tabs))
        self._right.addWidget(self._views)
        self.pages["Forecast"].cover_with(self.welcome)
        self.splitter = splitter = QSplitter(childrenCollapsible=False, handleWidth=14)
        downloads = DownloadsPanel(self.app, self.background)
        self._left = panel(column(self.lists, downloads, grow=self.lists))
        splitter.addWidget(self._left)
        splitter.addWidget(self._right)
        splitter.setStretchFactor(0, 1)
        splitter.setStretchFactor(1, 2)
        body = column(self.what_if, splitter, grow=splitter)
        body.setContentsMargins(16, 8, 16, 10)
        self.setLayout(column(self.top_bar, body, self.footer, spacing=0, grow=body))
        room = self.screen().availableSize()
        self.resize(
            min(max(_SIZE[0], round(room.width() * _SCREEN_SHARE)), room.width() - 20),
            min(max(_SIZE[1], round(room.height() * _SCREEN_SHARE)), room.height() - 40),
        )
        width = self.app.settings.now.list_width
        splitter.setSizes([width or _LIST_WIDTH, self.width() - (width or _LIST_WIDTH)])
        if width == 0:
            self._show_list(False)
        notices = self.gpu_offer, self.port_notice, self.mover, self.messages
        Floating(self, self.lists, self.tabs, *notices)
        (self.tabs if width == 0 else self.my_models.table).setFocus()

    def _connect(self) -> None:
        app, background = self.app, self.background
        self.top_bar.settings_wanted.connect(self.open_settings)
        self.top_bar.list_toggled.connect(self._toggle_list)
        self.footer.connect_wanted.connect(self.open_connect)
        self.footer.notices_wanted.connect(self.messages.recall)
        self.messages.faded.connect(self.footer.count_notices)
        resting = QTimer(self, singleShot=True, interval=_SETTLE_MILLISECONDS)
        resting.timeout.connect(self._remember_list)
        self.splitter.splitterMoved.connect(lambda *_: resting.start())
        for tabs in (self.lists, self.tabs):
            tabs.tabBarClicked.connect(partial(self._tab_clicked, tabs))
        self.top_bar.picked.connect(self._show_model)
        self.my_models.search_wanted.connect(self._search)
        self.welcome.browse_wanted.connect(partial(self.show_tab, "Get models"))
        # The button is about to go, and Qt would hand its focus to the endpoint's switch.
        self.welcome.starter.clicked.connect(self._find)
        self.lists.currentChanged.connect(self._choose_pane)
        background.relay(app.library.changed, self._choose_pane)
        background.relay(app.downloads.changed, self._downloaded)
        background.relay(app.settings.changed, self._retheme)
        QApplication.styleHints().colorSchemeChanged.connect(self._retheme)
        actions: dict[str, Callable[[], object]] = {
            "Ctrl+F": self._find,
            "Ctrl+Shift+I": self.what_if.toggle,
            "Ctrl+B": self._toggle_list,
            "Ctrl+,": self.open_settings,
            "Ctrl+Q": self.quit,
        }
        for number, title in enumerate(self.pages, 1):
            actions[f"Ctrl+{number}"] = partial(self.show_tab, title)
        for keys, action in actions.items():
            QShortcut(QKeySequence(keys), self).activated.connect(action)

    def changeEvent(self, event: QEvent) -> None:
        """The user may be coming back from editing the settings, or from starting Ollama."""
        if event.type() == QEvent.Type.ActivationChange and self.isActiveWindow():
            self.background.run("settings", self.app.settings.reload)
            if self._started:
                self.port_notice.look()
        super().changeEvent(event)

    def event(self, event: QEvent) -> bool:
        with right_of_way():  # all painting in the window starts here
            return super().event(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._started:
            QTimer.singleShot(0, self, self.start)

    def start(self) -> None:
        if self._started:
            return
        self._started = True
        self.setWindowIcon(theme.icon())
        self.tray = Tray(self.app, self.background, self, self.bring_forward, self.quit)
        self.tray.show()  # it appears when a tray does, even one that starts later
        self.app.start()
        summon = self.background.on_gui(self.summon)
        self.background.run("control", partial(self.server.take_orders, summon))
        self.my_models.rescan()
        for page in self.pages.values():
            page.enable()
        if self.pages["Forecast"].isVisible():  # importing the server would slow its building
            self.pages["Forecast"].filled.connect(self.footer.apply_endpoint)
        else:
            self.footer.apply_endpoint()
        self.footer.refresh(reads_cards=True)
        self.gpu_offer.look()
        self.port_notice.look()

    def shut_down(self) -> None:
        self.hide()
        if self.tray:
            self.tray.hide()
        self.server.stop_orders()  # so that a second start waits, and opens a window of its own
        self.background.close()
        self.app.close()
        self.background.join(2)
        self.server.close()

    def closeEvent(self, event: QCloseEvent) -> None:
        if not QSystemTrayIcon.isSystemTrayAvailable():
            event.ignore()
            self.quit()

    def quit(self) -> None:
        """Asks first if that would cut off a reply."""
        leave = partial(QApplication.exit, 0)
        if clients := list(dict.fromkeys(one.client for one in self.app.residents.running())):
            self.bring_forward()
            detail = f"Preheat is still answering {listed(clients)}. Quitting cuts that off."
            confirm(self, "Quit now?", detail, "Quit", leave)
        else:
            leave()

    def bring_forward(self) -> None:
        if self.isMinimized():
            self.showNormal()
        else:
            self.show()
        self.raise_()
        self.activateWindow()

    def summon(self, model: str) -> None:
        self.bring_forward()
        if model:
            self.open_model(model)

    def _search(self, words: str) -> None:
        self.show_tab("Get models")
        page = self.pages["Get models"]
        if page.content:
            cast("GetModels", page.content).search(words)
        else:
            page.filled.connect(partial(self._search, words))

    def show_tab(self, title: str) -> None:
        page = self.pages[title]
        if self.lists.indexOf(page) >= 0:
            self._show_list(True)
        self.lists.setCurrentIndex(max(0, self.lists.indexOf(page)))
        if self.tabs.indexOf(page) >= 0:
            self.tabs.setCurrentWidget(page)
        page.take_focus()

    def open_settings(self) -> None:
        from launcher.ui.dialogs.settings import SettingsDialog  # start-up does without

        self._open(SettingsDialog(self.app, self.background, self.server.ports, self))

    def open_connect(self) -> None:
        from launcher.ui.dialogs.connect import ConnectDialog

        dialog = ConnectDialog(
            self.app, self.background, self.server, self.footer.serve.click, self
        )
        self.footer.endpoint_changed.connect(dialog.refresh)
        self._open(dialog)

    def _open(self, dialog: QDialog) -> None:
        if self._dialog:
            self._dialog.deleteLater()
        self._dialog = dialog
        dialog.open()

    def _tab_clicked(self, tabs: QTabWidget, index: int) -> None:
        """Gives the page the focus, so that one can type at once. Arrow keys on the bar leave the
        focus there."""
        if isinstance(page := tabs.widget(index), pages.Page):
            QTimer.singleShot(0, page, page.take_focus)

    def _toggle_list(self) -> None:
        self._show_list(self._left.isHidden())

    def _show_list(self, shown: bool) -> None:
        if shown and self._left.isHidden():
            self._left.show()
            self.splitter.refresh()
            self._remember_list()
        elif not shown:
            self.lists.setCurrentWidget(self.my_models)
            self._left.hide()
            self._remember_list()
        self.top_bar.list_button.setText("Hide list" if shown else "Show list")

    def _remember_list(self) -> None:
        self.app.settings.update(list_width=0 if self._left.isHidden() else self._left.width())

    def open_model(self, text: str) -> None:
        """Opens a listed name, or adds a file or a folder to the list."""
        library = self.app.library

        def work() -> Model | None:
            if os.path.isdir(text):
                library.add_folder(text)
                return None
            model = library.resolve(text)
            if not library.at(model.key):
                library.add_folder(model.path)
            library.rescan()
            return model

        self.background.run(f"open {text}", work, self._show_model)

    def _show_model(self, model: Model | None) -> None:
        self.lists.setCurrentWidget(self.my_models)
        if model:
            self.my_models.filter.clear()
            self.app.selection.choose(model)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        for url in event.mimeData().urls():
            if url.isLocalFile():
                self.open_model(url.toLocalFile())

    def _find(self) -> None:
        self._show_list(True)
        self.lists.setCurrentWidget(self.my_models)
        self.my_models.filter.setFocus()

    def _retheme(self, *_: object) -> None:
        theme.apply(self.app.settings.now.theme)

    def _downloaded(self, transfer: Transfer) -> None:
        if transfer.state == "done" and (model := self.app.library.at(str(transfer.order.path))):
            self.background.said.emit(f"{model.name} is in My models.")

    def _add_comparison(self, pane: QWidget) -> None:
        self._comparison = pane
        self._right.addWidget(pane)
        self._choose_pane()

    def _choose_pane(self, *_: object) -> None:
        browsing = self.lists.currentWidget() is not self.my_models
        comparison = self._comparison if browsing else None
        self._right.setCurrentWidget(comparison or self._views)
        library = self.app.library
        self.pages["Forecast"].set_covered(
            library.scanned and not library.listing.models and not self.app.selection.chosen
        )
