import os
import re
import stat
import sys

import httpx
import pytest
from PySide6.QtCore import QMimeData, Qt, QUrl
from PySide6.QtGui import QImage
from PySide6.QtWidgets import (
    QAbstractButton,
    QApplication,
    QFileDialog,
    QInputDialog,
    QLineEdit,
    QPlainTextEdit,
    QTextBrowser,
)

from launcher.models.tuning import Tuning
from launcher.storage.chats import Head, TextFile, Turn
from tests.support import shapes
from tests.support.scripted import write_scripted
from tests.support.status import last_status
from tests.support.templates import SHAPES, thought
from tests.support.widgets import named

pytestmark = pytest.mark.engine
REPLY = "A **table**:\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```python\nprint('<b>')\n```\nDone."


@pytest.fixture
def talker(app):
    write_scripted(app.profile.models / "talker.gguf", REPLY)


def asks(user, chat, question):
    """Returns the reply."""
    user.waits(lambda: user.window.app.selection.chosen)
    if question:
        user.enters(chat.input, question)
    user.waits(lambda: chat.send.text() == "Send" and chat.turns and chat.turns[-1].timings)
    return chat.turns[-1]


def shown(user):
    return [view.toPlainText() for view in user.visible(QTextBrowser)]


def test_a_reply_is_markdown_with_copyable_code_and_one_line_of_timings(talker, launch):
    user = launch()
    chat = user.opens("Try it")
    user.waits(lambda: user.window.focusWidget() is chat.input)
    reply = asks(user, chat, "Show me")
    user.waits(lambda: shown(user)[-2:] == ["print('<b>')", "Done."])
    assert shown(user)[1].split() == ["A", "table:", "a", "b", "1", "2"]
    for name, copied in (("the code", "print('<b>')"), ("the reply", REPLY)):
        named(user, QAbstractButton, f"Copy {name}").click()
        assert QApplication.clipboard().text() == copied
    assert chat.gauge.words.text() == f"{reply.tokens} of 32,768 tokens"
    user.clicks("First token in")
    user.sees("prompt tokens reused")


def test_a_draft_shows_its_tokens_and_its_wait_before_it_is_sent(talker, launch):
    user = launch()
    chat = user.opens("Try it")
    user.waits(lambda: user.window.app.selection.chosen)
    chat.input.setPlainText("A long document. " * 40)
    exact = re.compile(r"([\d,]+) of 32,768 tokens · about .* wait")
    counted = user.waits(lambda: exact.match(chat.gauge.words.text()))[1]
    user.clicks("Send")
    assert f"0 of {counted} prompt tokens reused" in asks(user, chat, None).reason


def test_thoughts_are_folded_away(app, launch):
    shape = next(iter(SHAPES))
    text = thought(shape, "Let me see.") + "It is <b>four</b>."
    write_scripted(app.profile.models / "thinker.gguf", text, template=SHAPES[shape].template)
    user = launch()
    table = user.window.my_models.table
    user.waits(lambda: table.rows and "tools, thinking" in table.rows[0].cells[0].below)
    asks(user, user.opens("Try it"), "Two and two?")
    user.waits(lambda: shown(user) == ["Two and two?", "It is <b>four</b>."])
    user.clicks("▸ Thoughts")
    user.waits(lambda: "Let me see." in shown(user))


def test_edit_and_regenerate_replace_what_follows(app, talker, launch):
    user = launch()
    chat = user.opens("Try it")
    for question in ("One", "Two"):
        asks(user, chat, question)
    chat.input.setPlainText("A draft")
    user.clicks("Edit")
    assert chat.input.toPlainText() == "One"
    asks(user, chat, "Uno")
    assert [turn.text for turn in chat.turns] == ["Uno", REPLY]
    assert chat.input.toPlainText() == "A draft"
    user.clicks("Regenerate")
    asks(user, chat, None)
    assert [turn.text for turn in chat.turns] == ["Uno", REPLY]
    user.waits(lambda: len(app.telemetry.requests()) == 4)


def test_a_refused_question_comes_back_and_escape_stops_a_reply(app, add_model, launch):
    add_model("slow", shapes.SLOW)
    user = launch()
    chat = user.opens("Try it")
    app.selection.tune(app.selection.chosen, Tuning(context=4096))
    chat.input.setPlainText("! " * 5000)
    user.clicks("Send")
    assert "context of 4,096" in user.sees("The prompt has")
    user.clicks("Let it grow")
    assert app.selection.tuning_of(app.selection.chosen) == Tuning()
    assert chat.input.toPlainText().startswith("! !") and not chat.turns
    user.enters(chat.input, "Go on")
    user.waits(lambda: chat.transcript.views[-1].answer.text)
    user.presses(chat.input, Qt.Key.Key_Escape)
    assert asks(user, chat, None).timings.endswith("stopped")


def test_chats_survive_a_restart_for_their_owner_until_they_are_deleted(app, talker, launch):
    user = launch()
    chat = user.opens("Try it")
    for question in ("First chat", "Second chat"):
        user.clicks("New chat")
        asks(user, chat, question)
    folder = app.profile.data / "chats"
    user.waits(lambda: chat.chats.list.count() == 2)
    if sys.platform != "win32":
        assert {stat.S_IMODE(os.stat(path).st_mode) for path in folder.iterdir()} == {0o600}

    user = launch(restart=True)
    chat = user.opens("Try it")
    chat.chats.show()
    user.waits(lambda: chat.chats.list.count() == 2)
    chat.chats.list.setCurrentRow(1)
    user.waits(lambda: shown(user)[:1] == ["First chat"] and shown(user)[-1] == "Done.")
    user.clicks("Delete")
    user.clicks("Delete chat")
    user.waits(lambda: chat.chats.list.count() == 1 and not chat.turns)
    user.clicks("Keep chats")
    user.clicks("Delete them")
    user.waits(lambda: not any(folder.iterdir()))
    asks(user, chat, "Unkept")
    assert user.window.app.chats.heads() == [] and not any(folder.iterdir())


def test_a_damaged_chat_is_named_and_costs_no_other(app, launch):
    heads = Head(), Head()
    for head, text in zip(heads, ("Whole", "Damaged"), strict=True):
        app.chats.save(head, [Turn("user", text)])
    assert len(app.chats.heads()) == 2
    with (app.profile.data / "chats" / f"{heads[1].id}.jsonl").open("ab") as stream:
        stream.write(b'{"role": 3')
    user = launch()
    chats = user.opens("Try it").chats
    user.waits(lambda: chats.list.count() == 2)
    titles = [chats.list.item(place).text() for place in (0, 1)]
    chats.list.setCurrentRow(titles.index("Damaged"))
    user.sees("is damaged. Correct it, or delete that chat")
    chats.list.setCurrentRow(titles.index("Whole"))
    user.waits(lambda: shown(user) == ["Whole"])


def test_typing_loads_the_model_unless_another_would_have_to_leave(app, add_model, launch):
    for name in "ab":
        add_model(name)
    app.settings.update(max_loaded_models=1)
    user = launch()
    chat = user.opens("Try it")
    user.qtbot.keyClicks(chat.input, "He")
    user.waits(lambda: last_status(app).resident)
    app.selection.choose(app.library.named("b"))
    user.qtbot.keyClicks(chat.input, "llo")
    user.waits(lambda: not user.window.background.is_busy("preload"))
    app.residents.await_unloads()
    assert [status.target.model.name for status in app.residents.snapshot.present.values()] == ["a"]
    assert app.telemetry.requests() == []


def test_a_system_prompt_and_sampling_also_serve_clients_that_send_none(app, add_model, launch):
    add_model()
    user = launch()
    user.opens("Try it")

    def reply(*system):
        messages = [
            *({"role": "system", "content": text} for text in system),
            {"role": "user", "content": "Hi"},
        ]
        body = {"messages": messages, "max_tokens": 8}
        url = user.waits(lambda: user.window.server.url)
        found = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60).json()
        return found["usage"]["prompt_tokens"], found["choices"][0]["message"]["content"]

    user.clicks("Model settings")
    named(user, QPlainTextEdit, "System prompt").setPlainText("Be brief, and be kind.")
    temperature = named(user, QLineEdit, "Temperature")
    user.enters(temperature, "warm")
    user.sees("is not a temperature")
    user.enters(temperature, "0,0")
    assert reply() == reply("Be brief, and be kind.") != reply("No.")


def test_an_image_is_pasted_or_dropped_and_waits_for_a_model_that_reads_it(talker, launch, home):
    picture = QImage(40, 30, QImage.Format.Format_RGB32)
    picture.fill(Qt.GlobalColor.red)
    picture.save(str(home / "red.png"))
    (home / "false.png").write_text("no picture")
    user = launch()
    chat = user.opens("Try it")
    QApplication.clipboard().setImage(picture)
    chat.input.paste()
    user.waits(lambda: chat.composer.draft)
    for name in ("red.png", "false.png"):
        (data := QMimeData()).setUrls([QUrl.fromLocalFile(home / name)])
        user.drops(chat, data)
    user.waits(lambda: len(chat.composer.draft.images) == 2 and user.window.messages.isVisible())
    user.enters(chat.input, "What is this?")
    user.sees("talker reads no images")
    assert (chat.composer.draft.text, len(chat.composer.draft.images)) == ("What is this?", 2)
    QApplication.clipboard().clear()


def test_a_text_file_is_attached_read_by_the_model_and_kept_with_its_chat(talker, launch, home):
    text = "Grüße aus Köln.\n" * 20
    (home / "my notes.txt").write_text(text, "utf-16", newline="\r\n")
    (home / "report.pdf").write_bytes(b"%PDF\xe2\xe3\0")
    user = launch()
    chat = user.opens("Try it")
    user.clicks("Attach")
    dialog = chat.findChild(QFileDialog)
    dialog.filesSelected.emit([str(home / "report.pdf"), str(home / "my notes.txt")])
    dialog.reject()
    user.sees("report.pdf was not attached")
    user.sees("my notes.txt · 20 lines")
    user.clicks("Send")
    assert asks(user, chat, None).tokens > len(text) / 4
    (home / "my notes.txt").unlink()

    user = launch(restart=True)
    chat = user.opens("Try it")
    user.waits(chat.chats.list.count)
    assert chat.chats.list.item(0).text() == "my notes.txt"
    chat.chats.list.setCurrentRow(0)
    user.sees("my notes.txt · 20 lines")
    user.clicks("Edit")
    assert chat.composer.draft.files == (TextFile("my notes.txt", text),)
    named(user, QAbstractButton, "Remove my notes.txt").click()
    assert chat.composer.draft is None


def test_a_chat_is_found_renamed_and_continued_with_its_own_model(app, talker, add_model, launch):
    add_model("another")
    for question, model in (("Bread", "talker"), ("Rivers", "gone")):
        reply = Turn("assistant", f"All about {question[::-1]}", model=model)
        app.chats.save(Head(), [Turn("user", question), reply])
    user = launch()
    app.selection.choose(app.library.named("another"))
    chat = user.opens("Try it")
    chats = chat.chats
    chats.show()

    def finds(words, *titles):
        chats.search.setText(words)
        listed = chats.list
        user.waits(lambda: tuple(listed.item(n).text() for n in range(listed.count())) == titles)

    finds("srevir", "Rivers")
    chats.list.setCurrentRow(0)
    user.sees("gone is no longer in My models")
    finds("DAERB about", "Bread")
    chats.list.setCurrentRow(0)
    user.waits(lambda: app.selection.chosen.name == "talker")
    user.clicks("Rename")
    dialog = chats.findChild(QInputDialog)
    dialog.setTextValue(" <b>Baking</b> ")
    dialog.accept()
    finds("baking", "<b>Baking</b>")
    asks(user, chat, "And yeast?")
    finds("nowhere")
    user.sees("No chat has all of those words")
    finds("yeast", "<b>Baking</b>")
