import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices, QTextDocument

from launcher.ui.chat import markup
from launcher.ui.chat.flow import CHUNK_LENGTH, Chunk, Flow
from launcher.ui.chat.markdown_view import TextView

BLOCKS = (
    "# A heading",
    "Some **bold** words, and `code`. " * 9,
    "one long paragraph " * 300,
    "\n".join(f"{n}. item {n} of a list" for n in range(1, 150)),
    "```python\n" + "def f(x):\n    return x\n\n" * 150 + "```",
    "~~~\n``` is no end here\n~~~",
    "- step\n  ```sh\n  ls -l\n  ```\n- next",
    "> a quote\n> of two lines",
    "x" * 5000,
)


def streamed(text, step):
    flow = Flow()
    for at in range(0, len(text), step):
        flow.feed(text[at : at + step])
    return flow.chunks


def letters(text):
    return re.sub(r"\W", "", text)


@given(st.lists(st.sampled_from(BLOCKS), min_size=1, max_size=4), st.integers(200, 1000))
def test_chunks_are_bounded_and_lose_no_word(blocks, step):
    chunks = streamed(text := "\n\n".join(blocks), step)
    named = ("" if c.continues else c.language or "" for c in chunks)
    assert letters("".join(map(str.__add__, named, (c.text for c in chunks)))) == letters(text)
    assert max(len(chunk.text) for chunk in chunks) <= 2 * CHUNK_LENGTH


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_code_is_a_chunk_of_its_own_however_it_arrives(step):
    chunks = streamed("Run:\n```sh\nls  -l\n\n  cd ..\n```\nThen ```this``` is inline.", step)
    assert chunks == [
        Chunk("Run:"),
        Chunk("ls  -l\n\n  cd ..\n", "sh"),
        Chunk("Then ```this``` is inline."),
    ]


def test_a_long_table_repeats_its_heading():
    chunks = streamed("| a | b |\n|---|---|\n" + "| one | two |\n" * 500, 100)
    tables = [markup.prose_html(chunk.text, 10) for chunk in chunks]
    assert len(tables) > 2 and all("<th>a</th>" in table for table in tables)
    assert sum(table.count("<td>one</td>") for table in tables) == 500


@pytest.mark.parametrize(
    "text",
    [
        '<img src="http://127.0.0.1:9/a.png">',
        "<b>bold</b> <script>alert(1)</script> <style>p { color: red }</style>",
        "<table background='file:///etc/passwd'><tr><td>x",
        "[click](javascript:alert(1)) [open](file:///etc/passwd)",
        "![a](file:///etc/passwd)",
        "<!-- hidden -->",
    ],
)
def test_html_and_local_links_stay_text(qapp, text):
    document = QTextDocument()
    document.setHtml(markup.prose_html(text, 10))
    assert document.toPlainText().strip() == text
    document.setHtml(markup.code_html(text, "", markup.DARK))
    assert document.toPlainText().strip() == text


def test_an_image_becomes_a_link_and_only_web_links_open(qtbot, monkeypatch):
    html = markup.prose_html('![a "<cat>"](https://example.org/c.png?a="b)', 10)
    assert "<img" not in html and "[Image: a &quot;&lt;cat&gt;&quot;]" in html
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    qtbot.addWidget(view := TextView("Text"))
    for address in ("file:///etc/passwd", "https://example.org/"):
        view.anchorClicked.emit(QUrl(address))
    assert opened == [QUrl("https://example.org/")]


def test_code_is_highlighted_in_a_known_language_only():
    for language in ("python", "no-such-language"):
        markup.learn(language)
    assert "color:" in markup.code_html("def f(): pass", "python", markup.DARK)
    assert "color:" not in markup.code_html("def f(): pass", "no-such-language", markup.DARK)
