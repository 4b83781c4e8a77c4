import httpx
import pytest
from PySide6.QtWidgets import QAbstractButton, QApplication, QComboBox, QLineEdit, QPlainTextEdit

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
