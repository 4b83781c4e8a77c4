import os
from pathlib import Path

import ollama
import pytest

from launcher.chat.requests import Sampling
from launcher.models.synthetic import write_model
from tests.support import shapes
from tests.support.others import OllamaStore, write_other
from tests.support.scripted import write_scripted
from tests.support.status import last_status

pytestmark = pytest.mark.engine
HI = [{"role": "user", "content": "Hi"}]
SYSTEM = {"role": "system", "content": "Talk like a pirate."}
EXAMPLE = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Me."}]


def test_an_ollama_model_s_layers_apply_and_its_tags_share_one_load(
    app, home, tmp_path, ollama_client, openai_client
):
    blob = write_scripted(tmp_path / "m.gguf", "one two three four")
    store = OllamaStore(home / ".ollama/models")
    store.put("base:latest", model=blob)
    parameters = {"stop": ["three"], "temperature": 0.25}
    store.put(
        "pirate:latest", model=blob, system=SYSTEM["content"], messages=EXAMPLE, params=parameters
    )
    store.put("short:latest", model=blob, params={"num_predict": 1})

    def tokens(model, messages, **options):
        return ollama_client.chat(model, messages, **options).prompt_eval_count

    own = {"role": "system", "content": "No."}
    assert tokens("pirate", HI) == tokens("base", [SYSTEM, *EXAMPLE, *HI])
    worker = last_status(app).pid
    assert tokens("pirate", [own, *HI]) == tokens("base", [own, *EXAMPLE, *HI])
    assert ollama_client.generate("pirate", "Hi").prompt_eval_count == tokens("pirate", HI)
    assert ollama_client.generate("pirate", "Hi", raw=True).prompt_eval_count < 4
    reply = openai_client.chat.completions.create(model="pirate:latest", messages=HI)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (
        "one two ",
        tokens("pirate", HI),
    )
    assert (
        ollama_client.chat("pirate", HI, options={"stop": ["four"]}).message.content
        == "one two three "
    )
    assert ollama_client.chat("short", HI).eval_count == 1
    assert ollama_client.show("pirate").parameters == 'temperature 0.25\nstop "three"'
    store.put("pirate:latest", model=blob)
    assert tokens("pirate", HI) == tokens("base", HI)
    app.selection.set_defaults(app.library.named("base"), SYSTEM["content"], Sampling())
    assert tokens("base", HI) == tokens("pirate", [SYSTEM, *HI])
    assert last_status(app).pid == worker


def test_aliases_are_listed_drafters_are_not_and_a_renamed_file_answers(app, tiny, http):
    app.library.add_alias(tiny, "gpt-4o-mini")
    write_other(app.profile.models / "helper.gguf", "eagle3")
    assert [one["id"] for one in http.get("/v1/models").json()["data"]] == ["tiny", "gpt-4o-mini"]
    assert [one["name"] for one in http.get("/api/tags").json()["models"]] == [
        "tiny",
        "gpt-4o-mini",
    ]
    os.rename(tiny.path, Path(tiny.path).with_stem("renamed"))
    replies = [
        http.post("/v1/chat/completions", json={"model": name, "messages": HI, "max_tokens": 1})
        for name in ("gpt-4o-mini", "helper")
    ]
    assert [reply.status_code for reply in replies] == [200, 404]
    assert "is a drafter" in replies[1].text
    app.telemetry.flush()
    assert sorted((r.model, r.ttft is None) for r in app.telemetry.requests()) == [
        ("helper", True),
        ("tiny", False),
    ]


def test_a_pull_downloads_with_ollama_s_progress_lines_or_says_what_to_do(
    app, hub, tmp_path, ollama_client
):
    for label, shape in (("Q4_K_M", shapes.TINY), ("Q8_0", shapes.DENSE)):
        hub.put(f"o/r/m-{label}.gguf", write_model(tmp_path / "m.gguf", shape))
    for name, cause in (("hf.co/o/r", "Let apps download"), ("llama3.2", "hf.co/owner/repository")):
        with pytest.raises(ollama.ResponseError, match=cause):
            ollama_client.pull(name)
    app.settings.update(clients_may_download=True)
    with pytest.raises(ollama.ResponseError, match="cannot pull"):
        ollama_client.pull(f"{hub.file_url}/o/r/m-Q8_0.gguf")
    assert hub.requests == []
    lines = list(ollama_client.pull("hf.co/o/r:Q8_0", stream=True))
    digest, size = hub.checksums["o/r/m-Q8_0.gguf"], len(hub.files["o/r/m-Q8_0.gguf"])
    assert list(dict.fromkeys(line.status for line in lines)) == [
        "pulling manifest",
        f"pulling {digest[:12]}",
        "verifying sha256 digest",
        "writing manifest",
        "success",
    ]
    assert (lines[-4].digest, lines[-4].completed, lines[-4].total) == (
        f"sha256:{digest}",
        size,
        size,
    )
    assert [ollama_client.pull("hf.co/o/r").status for _ in range(2)] == ["success"] * 2
    assert app.library.named("hf.co/o/r:latest").name == "m-Q4_K_M"
    assert ollama_client.chat("hf.co/o/r:Q8_0", HI, options={"num_predict": 1}).done
    with pytest.raises(ollama.ResponseError, match="has no “Q2_K”"):
        ollama_client.pull("hf.co/o/r:Q2_K")
