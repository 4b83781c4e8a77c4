import re

import pytest

from launcher.server.setups import Connection, setup_for

USER_AGENTS = {
    "claude-cli/2.1.358 (external, sdk-cli)": "Claude Code",
    "codex_exec/0.177.3 (Debian 12.0.0; x86_64)": "Codex",
    "codex_cli_rs/0.50.0": "Codex",
    "opencode/1.19.5 ai-sdk/provider-utils/4.0.23 runtime/bun/1.4.4": "opencode",
    "Zed/0.200.4 (linux; x86_64)": "Zed",
    "AnythingLLM/1.9.0": "AnythingLLM",
    "curl/7.88.1": "curl",
    "AsyncOpenAI/Python 2.20.0": "Python (openai)",
    "ls/JS 5.23.2": "JavaScript (openai)",
    "ai-sdk-openai-compatible/3.0.67": "JavaScript (AI SDK)",
    "": "an unnamed client",
}


@pytest.fixture
def name_of(app, http):
    """Sends a request for a model that is not there, and gives the name in its record."""

    def send(address, headers=None):
        reply = http.post(
            f"{address}/completions", json={"model": "no", "prompt": "Hi"}, headers=headers
        )
        assert reply.json()["error"]["code"] == "model_not_found"
        app.telemetry.flush()
        return app.telemetry.requests()[-1].client

    return send


def test_a_user_agent_gives_a_name_without_a_version(name_of):
    assert {one: name_of("/v1", {"User-Agent": one}) for one in USER_AGENTS} == USER_AGENTS


def test_a_title_comes_before_the_address_and_that_before_the_user_agent(name_of):
    assert name_of("/app/My_script/v1", {"X-Title": "Notes"}) == "Notes"
    assert name_of("/app/My_script/v1") == "My script"
    assert name_of("/v1") == "Python (httpx)"


def test_a_set_up_names_the_app_whose_headers_do_not(url, name_of):
    for app in ("Aider", "Cline", "Continue", "llm", "Open WebUI", "SillyTavern", "VS Code"):
        setup = setup_for(app, Connection(url, "m", 8192))
        everything = " ".join((setup.text, *setup.fields.values()))
        assert name_of(re.search(r"http://\S+/v1", everything)[0]) == app


def test_a_named_address_is_guarded_and_answers_as_the_plain_one(app, http):
    assert http.get("/app/Notes").text == "Preheat is running"
    assert http.get("/app/Notes/api/tags").json() == {"models": []}
    app.settings.update(api_key="secret")
    assert http.get("/app/health/v1/models").status_code == 401
    assert http.get("/app/Notes/v1/models", headers={"x-api-key": "secret"}).status_code == 200
