"""A prompt is found again wherever it is kept, and no cache ever changes a reply."""

import sys
import time
from dataclasses import replace

import psutil
import pytest
from msgspec import structs

from launcher.app import Preheat
from launcher.chat.requests import Generate, Sampling
from launcher.common.errors import PreheatError
from launcher.common.files import locked
from launcher.common.units import GIB, MIB
from launcher.hardware.types import Ram
from launcher.models.tuning import Tuning
from launcher.residency.policy.events import Heartbeat
from launcher.waits.reasons import Reason, Why
from launcher.worker.prompts import files
from tests.support import shapes
from tests.support.prompts import from_scratch, say, tokens, turn, unload, words
from tests.support.status import last_status
from tests.support.talk import ask, chat, generate
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine
LONG = tokens(1500)
each_kind = pytest.mark.parametrize("kind", shapes.EXACT_KINDS)
# It opens a thought in the prompt, and leaves earlier thoughts out.
THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}"
    "<|im_end|>\n{% endfor %}<|im_start|>assistant\n<think>\n"
)


@pytest.fixture
def kind():
    return "dense"


@pytest.fixture
def model(app, add_model, kind):
    return app.library.resolve(add_model("m", replace(shapes.EXACT_KINDS[kind], template=THINKING)))


def saved(app):
    return sorted(app.profile.conversations.glob("*"))


def assert_sound(app, model, finished):
    prompt = finished.tokens[: finished.prompt_tokens]
    assert finished.tokens == from_scratch(app, model, prompt)[: len(finished.tokens)]


@each_kind
@pytest.mark.parametrize("place", ["slot", "RAM", "disk", "disk after a restart"])
def test_three_chats_go_on_where_they_stopped(app, hardware, model, place):
    app.settings.update(resume_conversations="disk" in place)
    app.selection.tune(model, Tuning(slots=1 if place == "RAM" else None))
    chats = [ask(app, model, tokens(500, seed)).finished.tokens for seed in range(3)]
    app._supervisor.post(Heartbeat(model.path))
    ask(app, model, "A side request")
    if "disk" in place:
        unload(app)
    with Preheat(hardware=hardware) as restarted:
        program = restarted if "restart" in place else app
        outcomes = [ask(program, model, [*earlier, 7, 8, 9]) for earlier in chats]
        for earlier, outcome in zip(chats, outcomes, strict=True):
            assert outcome.finished.reused_tokens == len(earlier) - 1
            assert ("restore" in outcome.record.phases) == (place != "slot")
            assert sum(outcome.record.phases.values()) == pytest.approx(outcome.record.ttft)
            assert_sound(program, model, outcome.finished)


@each_kind
def test_a_heartbeat_takes_no_chat_s_slot(app, model):
    app.selection.tune(model, Tuning(slots=2))
    chats = [ask(app, model, tokens(100, seed)).finished.tokens for seed in range(2)]
    app._supervisor.post(Heartbeat(model.path))
    outcomes = [ask(app, model, [*earlier, 7]) for earlier in chats]
    assert [one.finished.reused_tokens for one in outcomes] == [107, 107]
    assert [one.finished.prompt.restore_seconds for one in outcomes] == [0, 0]
    assert_sound(app, model, outcomes[0].finished)


@each_kind
def test_a_wrong_cache_would_change_the_reply(app, model):
    """The control: one conversation's state under another's tokens, with sound checksums."""
    right, other = ([*ask(app, model, tokens(500, seed)).finished.tokens] for seed in (1, 2))
    unload(app)
    for path in saved(app):
        header, data = files.read_header(path), path.read_bytes()
        state = data[: -len(files.encode(header))]
        swapped = right if header.tokens == other[:-1] else other
        path.write_bytes(state + files.encode(structs.replace(header, tokens=swapped[:-1])))
    misled = ask(app, model, right, 24).finished
    assert misled.reused_tokens == len(right) - 1
    assert misled.tokens != from_scratch(app, model, right, 24)


@each_kind
@pytest.mark.parametrize("unloaded", [False, True], ids=["warm", "unloaded"])
def test_a_regenerate_an_edit_and_dropped_thinking_read_only_what_changed(app, model, unloaded):
    def reply_to(*messages):
        if unloaded:
            unload(app)
        finished = turn(app, model, list(messages))
        assert_sound(app, model, finished)
        return finished

    system, question = say("system", words(150)), say("user", words(120, 1))
    first = reply_to(system, question)
    assert reply_to(system, question).reused_tokens >= first.prompt_tokens - 10

    answer = say("assistant", f"{words(80, 2)}</think>{words(40, 3)}")
    second = reply_to(system, question, answer, say("user", words(100, 4)))
    assert second.reused_tokens >= first.prompt_tokens - 10

    edited = reply_to(system, question, answer, say("user", words(100, 5)))
    assert edited.reused_tokens > first.prompt_tokens + 60

    other_chat = reply_to(system, say("user", "Hello"))
    assert other_chat.prompt_tokens - other_chat.reused_tokens < 40
    later = reply_to(system, question, answer, say("user", words(100, 5)), answer, question)
    assert later.reused_tokens >= edited.prompt_tokens - 10


@each_kind
def test_requests_that_arrive_together_read_their_shared_start_once(app, model):
    prompts = [LONG[:768] + tokens(20, seed) for seed in (1, 2, 3)]
    ask(app, model)
    jobs = [app.residents.submit(model, generate(prompt), "test") for prompt in prompts]
    replies = [job.wait(60).finished for job in jobs]
    assert sorted(reply.reused_tokens for reply in replies) == [0, 768, 768]
    for reply in replies:
        assert_sound(app, model, reply)


def test_a_stamp_that_changes_in_every_request_does_not_hide_the_prefix(app, model):
    for stamp in ("cc_version=2.1.3f2; cch=a5145;", "cc_version=2.1.9c0; cc_entrypoint=cli;"):
        system = f"x-anthropic-billing-header: {stamp}{words(100)}"
        finished = turn(app, model, [say("system", system), say("user", "Hello")])
    assert finished.reused_tokens == finished.prompt_tokens - 1


def test_a_state_is_not_restored_for_less_than_it_costs(app, model):
    app.settings.update(drive_classes={app.hardware.drive_of(model.path).mount: "sata-ssd"})
    ask(app, model, LONG)
    unload(app)
    assert ask(app, model, [*LONG[:3], *tokens(50, 1)]).finished.reused_tokens == 0
    assert ask(app, model, [*LONG[:1000], 7]).finished.reused_tokens == 1000


def test_the_account_tells_an_early_change_from_another_prompt(app, model):
    def reading(prompt):
        ask(app, model, prompt)
        app.telemetry.flush()
        (record,) = app.telemetry.requests(1)
        return record, next(cause for cause in record.causes if cause.code == "long-prompt")

    reading(LONG[:1000])
    record, cause = reading([*LONG[:36], 7, *LONG[37:1000]])
    assert (record.matched_tokens, record.cached_tokens, cause.kind) == (36, 1007, "changed")
    assert reading([*LONG[:36], *tokens(900, 1)])[1].kind == "new"


@pytest.mark.parametrize("damage", ["cut", "flipped", "header", "empty", "other cache type"])
def test_a_bad_file_is_never_used(app, model, damage):
    ask(app, model, LONG)
    unload(app)
    (path,) = saved(app)
    assert sys.platform == "win32" or {p.stat().st_mode & 0o077 for p in (path, path.parent)} == {0}
    data = path.read_bytes()
    damaged = {
        "cut": data[:-999],
        "flipped": data[:999] + b"\x7b" * 999 + data[1998:],
        "header": data[:-49] + b"\x07" * 9 + data[-40:],
        "empty": b"",
    }
    path.write_bytes(damaged.get(damage, data))
    app.selection.tune(model, Tuning(kv_type="f16" if damage in damaged else "q8_0"))
    again = ask(app, model, LONG).finished
    assert (again.reused_tokens, path.exists()) == (0, damage not in damaged)
    assert_sound(app, model, again)


@pytest.mark.parametrize("obstacle", ["switched off", "over the limit", "unwritable", "no gain"])
def test_an_unload_does_not_depend_on_saving(app, model, obstacle, monkeypatch):
    app.settings.update(
        resume_conversations=obstacle != "switched off",
        conversations_limit_bytes=1000 if obstacle == "over the limit" else 2**30,
    )
    if obstacle == "unwritable":
        app.profile.conversations.write_text("")
    if obstacle == "no gain":  # the drive is so slow that reading the prompt again is quicker
        monkeypatch.setattr(app.forecasts, "read_rate", lambda _: 1.0)
    ask(app, model, LONG, 1)
    unload(app)
    assert (app.conversations.size(), last_status(app).failure) == (0, None)


def test_a_conversation_is_saved_while_nothing_waits_and_survives_a_kill(app, model):
    outcome = ask(app, model, LONG)
    wait_for(lambda: [path for path in saved(app) if path.suffix == ".prompt"])
    psutil.Process(outcome.resident.pid).kill()
    wait_for(lambda: last_status(app).stage == "cold")
    assert ask(app, model, LONG).finished.reused_tokens == len(LONG) - 1


def test_a_disk_that_does_not_answer_delays_no_reply(app, model):
    app.selection.tune(model, Tuning(slots=1))
    ask(app, model, LONG)
    with locked(app.profile.conversations):
        time.sleep(1)  # it has begun to save
        started = time.monotonic()
        replies = [ask(app, model, prompt).finished for prompt in (tokens(300, 1), LONG)]
        assert (replies[1].reused_tokens, saved(app)) == (len(LONG) - 1, [])
        assert time.monotonic() - started < 8  # or it has waited for the lock to time out


@pytest.mark.parametrize("how", ["switch", "Clear", "Clear in another Preheat"])
def test_turning_it_off_or_clearing_deletes_all_at_once_and_none_comes_back(
    app, hardware, model, how
):
    ask(app, model, tokens(500, 1))
    unload(app)
    ask(app, model, LONG)
    running = app.residents.submit(model, generate(tokens(500, 2), None), "test")
    wait_for(lambda: running.clock.first_token)
    assert saved(app)
    with Preheat(hardware=hardware) as other:
        if how == "switch":
            app.settings.update(resume_conversations=False)
        else:
            (app if how == "Clear" else other).conversations.clear()
    assert saved(app) == []
    app.residents.cancel(running)
    running.wait(60)
    time.sleep(0.8)  # when it would save ahead
    unload(app)
    assert saved(app) == []


def test_clearing_empties_the_slots_and_the_ram_too(app, model):
    app.selection.tune(model, Tuning(slots=1))
    for prompt in (LONG, tokens(500, 1)):
        ask(app, model, prompt)
    wait_for(lambda: last_status(app).stored_bytes)
    app.conversations.clear()
    wait_for(lambda: not last_status(app).stored_bytes)
    assert [ask(app, model, p).finished.reused_tokens for p in (tokens(500, 1), LONG)] == [0, 0]


def test_the_cap_holds_at_every_moment_with_several_models(app, add_model):
    cap, sizes = 9 * MIB, []
    app.settings.update(conversations_limit_bytes=cap, max_loaded_models=2)
    models = [app.library.resolve(add_model(name, shapes.DENSE)) for name in "abc"]
    for seed, model in enumerate(models * 2):
        job = app.residents.submit(model, generate(tokens(1200, seed)), "test")
        while not job.outcome:
            sizes.append(app.conversations.size())
            time.sleep(0.002)
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    while last_status(app).stage != "cold":
        sizes.append(app.conversations.size())
    assert cap / 2 < max(sizes) <= cap
    app.settings.update(conversations_limit_bytes=cap // 2)
    assert 0 < app.conversations.size() <= cap // 2


def test_stored_prompts_leave_ram_when_another_program_needs_it(app, model, monkeypatch):
    app.selection.tune(model, Tuning(slots=1))
    for seed in range(3):
        ask(app, model, tokens(1000, seed))
    wait_for(lambda: last_status(app).stored_bytes > 2.5 * MIB)
    monkeypatch.setattr(app.hardware, "ram", lambda: Ram(16 * GIB, 0))
    monkeypatch.setattr("launcher.planning.forecaster._private_ram", lambda _: 0)
    app._watches.look()
    wait_for(lambda: last_status(app).stored_bytes == 0)
    assert ask(app, model, tokens(1000, 0)).finished.reused_tokens == 999  # from the disk


@each_kind
def test_an_abort_in_the_middle_of_a_prompt_leaves_a_sound_cache(app, model):
    earlier = ask(app, model, tokens(200, 1)).finished.tokens
    job = app.residents.submit(model, generate(LONG * 2), "test")
    wait_for(lambda: last_status(app).busy)
    time.sleep(0.05)
    app.residents.cancel(job)
    assert (job.wait(30).finished.reason, job.clock.first_token) == ("cancelled", None)
    for prompt in (LONG, earlier):
        assert_sound(app, model, ask(app, model, prompt).finished)


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__[1].__subclasses__() }}",
        "{% if %}",
        "{{ raise_exception('No') }}",
    ],
)
def test_a_template_runs_in_a_sandbox_and_its_faults_are_named(app, add_model, template):
    model = app.library.resolve(add_model("m", replace(shapes.TINY, template=template)))
    with pytest.raises(PreheatError, match="chat template"):
        turn(app, model, [say("user", "Hi")])
    assert ask(app, model).finished.output_tokens


def test_the_starter_knows_the_capital_of_france_and_resumes_its_chat(app, starter):
    messages = [say("user", "What is the capital of France?")]
    reply, _ = chat(app, starter, messages)
    assert "Paris" in reply
    unload(app)
    resumed, outcome = chat(
        app, starter, [*messages, say("assistant", reply), say("user", "And of Italy?")]
    )
    assert "Rome" in resumed
    assert outcome.finished.reused_tokens > 40


def test_the_start_of_the_next_turn_is_read_during_a_pause(app, add_model):
    model = app.library.resolve(add_model("plain", shapes.EXACT))
    messages = [say("user", words(150))]
    [mark] = ask(app, model, "!", 1).finished.tokens[:-1]
    work = Generate(messages=messages, max_tokens=1, sampling=Sampling(logit_bias={mark: 100}))
    first = app.residents.submit(model, work, "test").wait(60).finished
    wait_for(lambda: saved(app))  # which comes after it
    later = turn(app, model, [*messages, say("assistant", "!"), say("user", "?")])
    between = ask(app, model, "<|im_end|>\n<|im_start|>user\n", 1).finished.prompt_tokens
    assert later.reused_tokens == first.prompt_tokens + 1 + between
    assert_sound(app, model, later)
