"""Fills in `resources/setups.toml`, which says what to enter in other apps to reach Preheat."""

import json
import re
import shlex
import sys
from functools import partial
from typing import NamedTuple

import jinja2
import msgspec

from launcher.common.files import resource

_REPLY_SHARE = 4  # of the context, for apps that want a limit on replies


class Connection(NamedTuple):
    url: str  # without /v1
    model: str
    context: int
    key: str | None = None
    windows: bool = sys.platform == "win32"

    @property
    def v1(self) -> str:
        return f"{self.url}/v1"

    def v1_for(self, app: str) -> str:
        """Returns an address that names the app, for one whose headers do not."""
        return f"{self.url}/app/{app.replace(' ', '_')}/v1"

    @property
    def any_key(self) -> str:
        """Most apps want one even where none is set."""
        return self.key or "none"

    @property
    def longest_reply(self) -> int:
        return self.context // _REPLY_SHARE

    @property
    def terminal(self) -> str:
        return "PowerShell" if self.windows else "a terminal"

    def shell(self, text: str) -> str:
        """Quotes a text for the terminal. PowerShell also ends a string at a curly quote."""
        if not self.windows:
            return shlex.quote(text)
        return "'" + re.sub("['\u2018\u2019\u201a\u201b]", r"\g<0>\g<0>", text) + "'"

    def export(self, name: str, value: str) -> str:
        form = "$env:{} = {}" if self.windows else "export {}={}"
        return form.format(name, self.shell(value))


class Setup(msgspec.Struct, frozen=True):
    where: str
    fields: dict[str, str] = {}
    text: str = ""  # for a file or a terminal
    needs_tools: bool = False


APPS = msgspec.toml.decode(resource("setups.toml").read_bytes(), type=dict[str, Setup])
_TEMPLATES = jinja2.Environment(undefined=jinja2.StrictUndefined)
_TEMPLATES.filters["json"] = partial(json.dumps, ensure_ascii=False)


def setup_for(app: str, to: Connection) -> Setup:
    def filled(template: str) -> str:
        return _TEMPLATES.from_string(template).render(to=to)

    setup = APPS[app]
    fields = {label: text for label, value in setup.fields.items() if (text := filled(value))}
    return Setup(filled(setup.where), fields, filled(setup.text), setup.needs_tools)
