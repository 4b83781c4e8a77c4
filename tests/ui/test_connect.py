import httpx
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QAbstractButton, QApplication, QComboBox, QLineEdit, QPlainTextEdit

from tests.support.programs import holding
from tests.support.widgets import named

pytestmark = pytest.mark.engine


def test_an_app_gets_its_settings_and_its_first_request_is_seen(add_model, launch):
    add_model()
    user = launch()
    user.waits(lambda: user.window.server.url)
    user.clicks("Connect")
    user.sees("Waiting for its first request")
    named(user, QAbstractButton, "Copy Base URL").click()
    url, model = QApplication.clipboard().text(), named(user, QLineEdit, "Model").text()

    def ask(name):
        body = {"model": name, "prompt": "Hi", "max_tokens": 1}
        headers = {"User-Agent": "Editor/2"}
        return httpx.post(f"{url}/completions", json=body, headers=headers, timeout=60).status_code

    assert ask(model) == 200
    user.sees("Editor is connected to tiny. Its first token took")
    assert ask("gpt-4o-mini") == 404
    user.clicks("Answer to that name")
    user.sees("Send the request again")
    assert ask("gpt-4o-mini") == 200

    user.picks(named(user, QComboBox, "App"), "Codex CLI")
    assert f'base_url = "{url}"' in named(user, QPlainTextEdit, "Settings to copy").toPlainText()
    user.sees("This app sends tools, which this model cannot take")
    user.sees("needs a context of about 16,000")
    user.picks(named(user, QComboBox, "App"), "AnythingLLM")
    user.clicks("Ignore its tools")
    assert user.window.app.settings.now.ignore_unusable_tools
    user.clicks("Done")
    latency = user.opens("Latency")
    user.waits(lambda: "Editor → tiny" in [row.cells[2].text for row in latency.table.rows])
    assert any("Refused: model not found" in row.cells[2].below for row in latency.table.rows)

    user.clicks("Endpoint")
    user.waits(lambda: not user.window.footer.address.text())
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{url}/models")
    user.clicks("Connect")
    user.clicks("Turn it on")
    user.sees("Waiting for its first request")


def test_one_click_takes_ollama_s_port_once_ollama_has_quit(launch, ollama_port, tmp_path):
    with holding(tmp_path / "ollama", ollama_port) as ollama:
        user = launch()
        user.clicks("Answer on Ollama's port too")
        user.sees(f"Port {ollama_port} is in use by Ollama. To quit Ollama")
        assert user.window.footer.serve.isChecked()
        assert ollama.poll() is None
    user.sees(f"also {ollama_port}")
    user.waits(lambda: not user.window.port_notice.isVisible())


def test_an_ollama_that_starts_later_is_noticed_on_coming_back(launch, ollama_port, tmp_path):
    user = launch()
    user.waits(lambda: not user.window.background.is_busy("launchers"))
    with holding(tmp_path / "ollama", ollama_port):
        user.clicks("Settings")
        user.presses(user.window._dialog, Qt.Key.Key_Escape)
        user.presses(user.window, Qt.Key.Key_Shift)
        user.sees("Ollama is running")
