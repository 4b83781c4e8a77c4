import json
import shlex
import tomllib

import pytest
import yaml

from launcher.server.setups import APPS, Connection, setup_for

NAME = """it's "a" $(model): #1 \\ 模型"""
TO = Connection("http://127.0.0.1:1234", NAME, 8192, "se'cret", windows=False)


@pytest.mark.parametrize("app", APPS)
def test_every_set_up_has_the_address_and_the_key(app):
    setup = setup_for(app, TO._replace(model="plain", key="secret"))
    everything = " ".join((setup.text, *setup.fields.values()))
    assert all(part in everything for part in (TO.url, "plain", "secret"))


def test_a_name_stays_text_in_every_language():
    def text(app, **changes):
        return setup_for(app, TO._replace(**changes)).text

    assert tomllib.loads(text("Codex CLI"))["model"] == NAME
    assert yaml.safe_load(text("Continue"))["models"][0]["model"] == NAME
    assert json.loads(text("VS Code"))[0]["id"] == NAME
    zed = json.loads(text("Zed"))["language_models"]["openai_compatible"]["preheat"]
    assert zed["available_models"][0]["name"] == NAME
    assert shlex.split(text("Aider"))[-1] == f"openai/{NAME}"
    assert f"ANTHROPIC_MODEL={NAME}" in shlex.split(text("Claude Code"))
    assert NAME in compile(text("Python"), "set-up", "exec").co_consts
    assert text("Aider", model="it's $x", windows=True).endswith("'openai/it''s $x'")
