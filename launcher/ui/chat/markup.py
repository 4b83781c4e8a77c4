"""A model's Markdown as the HTML that Qt shows. Its own HTML stays text; images become links."""

import html
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from launcher.ui.theme import DARK, Colours

_HEADING_SCALES = {"h1": 1.35, "h2": 1.2, "h3": 1.08}
_FORMATTERS = {
    dark: HtmlFormatter(style=style, noclasses=True, nowrap=True)
    for dark, style in ((False, "xcode"), (True, "github-dark"))
}
_USUAL_LANGUAGES = ("python", "bash", "json", "javascript")
_lexers: dict[str, Lexer | None] = {"": None}


def is_web_link(address: str) -> bool:
    return address.lower().startswith(("https://", "http://", "mailto:"))


def _image(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    address, words = str(tokens[at].attrGet("src")), tokens[at].content or "untitled"
    return f'<a href="{html.escape(address)}">[Image: {html.escape(words)}]</a>'


def _heading(_: Any, tokens: Sequence[Token], at: int, __: Any, env: dict[str, float]) -> str:
    """Qt takes no size for its own headings."""
    if tokens[at].nesting < 0:
        return "</p>"
    size = env["points"] * _HEADING_SCALES.get(tokens[at].tag, 1)
    return f'<p style="font-size: {size:.1f}pt; font-weight: 600; margin-top: 10px">'


def _parser() -> MarkdownIt:
    """Makes a parser without indented code: models indent for lists, and fence their code."""
    made = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("code")
    made.validateLink = is_web_link  # type: ignore[method-assign, assignment]
    made.add_render_rule("image", _image)
    for rule in ("heading_open", "heading_close"):
        made.add_render_rule(rule, _heading)
    return made


_WHOLE, _BLOCKS = _parser(), _parser().disable("inline")


def blocks_of(markdown: str) -> list[Token]:
    return _BLOCKS.parse(markdown)


def style_sheet(colours: Colours, fixed_font: str) -> str:
    return f"""
        p, ul, ol, table {{ margin-top: 0; margin-bottom: 8px; }}
        p, li {{ line-height: 112%; }}
        li p {{ margin-bottom: 3px; }}
        a {{ color: {colours.accent}; }}
        code {{ font-family: "{fixed_font}"; background-color: {colours.raised}; }}
        pre {{ font-family: "{fixed_font}"; margin: 0; white-space: pre-wrap; }}
        blockquote {{ margin-left: 16px; color: {colours.muted}; }}
        table {{ border-collapse: collapse; }}
        th {{ background-color: {colours.raised}; text-align: left; }}
        th, td {{ border: 1px solid {colours.border}; padding: 4px 9px; }}
    """


def prose_html(markdown: str, points: float) -> str:
    return str(_WHOLE.render(markdown, {"points": points})).rstrip()


def knows(language: str) -> bool:
    return language in _lexers


def learn(language: str) -> None:
    """This compiles its patterns, which is too slow for the GUI thread."""
    try:
        _lexers[language] = get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        _lexers[language] = None


def learn_the_usual() -> None:
    """Compiles the usual languages ahead of a reply, which leaves no core for that."""
    for language in _USUAL_LANGUAGES:
        learn(language)


def code_html(code: str, language: str, colours: Colours) -> str:
    code, lexer = code.removesuffix("\n"), _lexers.get(language)
    body = highlight(code, lexer, _FORMATTERS[colours is DARK]) if lexer else html.escape(code)
    return f"<pre>\n{body.removesuffix(chr(10))}\n</pre>"
