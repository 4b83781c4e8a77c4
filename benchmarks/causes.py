"""A scorecard of waits with a planted cause: `causes [ROUNDS] [NAME …]`.

Each case must be given the right first cause, and a healthy one no advice. Where a fix is offered,
the request is sent again with it, and the seconds that it saved are held against those promised.
It needs Linux, FUSE, and the vision model that `tests/real/run.sh` puts in `PREHEAT_REAL`.
"""

import base64
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.common import WORK, generated, prose, small, starter, throttled, verdict
from launcher.app import Preheat
from launcher.app.tasks.remedies import Remedy
from launcher.chat.requests import Generate, Sampling, image_mark
from launcher.common.reading import read_through
from launcher.common.units import GIB
from launcher.models.model import Model
from launcher.models.tuning import Tuning
from launcher.residency.process.job import Job
from launcher.storage.profile import Profile
from launcher.waits.records import RequestRecord
from tests.support.prompts import unload
from tests.support.rpc import rpc_server
from tests.support.vision import picture

_CLIENT = "benchmark"
_REST_SECONDS = 5.0


class Result(NamedTuple):
    record: RequestRecord
    remedies: list[Remedy]
    fix: str = ""  # how the remedy that was tried begins
    fixed: RequestRecord | None = None  # the same request, with that


def _chat(*texts: str, tokens: int = 8, **options: object) -> Generate:
    roles = ("user", "assistant") * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    greedy = Sampling(temperature=0)
    return Generate(messages=messages, max_tokens=tokens, sampling=greedy, **options)  # type: ignore[arg-type]


class Rig:
    """Holds a fresh Preheat for one case."""

    def __init__(self, app: Preheat) -> None:
        self.app = app

    def model(self, path: Path, tuning: Tuning | None = None) -> Model:
        self.app.library.add_folder(str(path))
        self.app.library.rescan()
        model = self.app.library.resolve(str(path))
        self.app.selection.tune(model, tuning or Tuning())
        return model

    def warm(self, path: Path | None = None, tuning: Tuning | None = None) -> Model:
        model = self.model(path or starter(), tuning)
        self.ask(model, _chat("Hello"))
        self.settle()
        return model

    def settle(self) -> None:
        """Waits until the standby worker has started, so that the machine is quiet."""
        while not self.app.residents.standby_pid:
            time.sleep(0.05)

    def send(self, model: Model, work: Generate, client: str = _CLIENT) -> Job:
        return self.app.residents.submit(model, work, client)

    def record_of(self, job: Job) -> RequestRecord:
        job.wait()
        self.app.telemetry.flush()
        return next(
            one for one in reversed(self.app.telemetry.requests(4)) if one.client == _CLIENT
        )

    def ask(self, model: Model, work: Generate) -> RequestRecord:
        return self.record_of(self.send(model, work))

    def explained(self, record: RequestRecord, fix: str = "") -> Result:
        return Result(record, list(self.app.remedies.explain(record).remedies), fix)

    def take(self, result: Result) -> None:
        """Presses the button of the fix."""
        for remedy in result.remedies:
            if remedy.take and remedy.saving.change.startswith(result.fix):
                remedy.take()

    def make_cold(self, model: Model) -> None:
        """The pause lets a virtual machine give the file's memory back, as after a restart."""
        self.app.hardware.evict(model.files)
        time.sleep(_REST_SECONDS)

    def unload(self) -> None:
        unload(self.app)

    def forget_prompts(self) -> None:
        self.app.conversations.clear()


@contextmanager
def _busy_programs(count: int) -> Iterator[None]:
    """Each has a session of its own, as separate apps do. Linux shares the CPU out by session."""
    command = [sys.executable, "-c", "while True: pass"]
    programs = [subprocess.Popen(command, start_new_session=True) for _ in range(count)]
    try:
        yield
    finally:
        for program in programs:
            program.kill()
            program.wait()


def healthy_question(rig: Rig) -> Result:
    return rig.explained(rig.ask(rig.warm(), _chat("Why is the sky blue?", tokens=48)))


def healthy_next_turn(rig: Rig) -> Result:
    model = rig.warm()
    rig.ask(model, _chat(prose(1200)))
    return rig.explained(rig.ask(model, _chat(prose(1200), "Yes.", prose(30, 1))))


def healthy_new_chat(rig: Rig) -> Result:
    model = rig.warm()
    rig.ask(model, _chat(prose(600)))
    return rig.explained(rig.ask(model, _chat(prose(100, 1))))


def healthy_beside_a_busy_program(rig: Rig) -> Result:
    model = rig.warm()
    with _busy_programs(1):
        return rig.explained(rig.ask(model, _chat("Why is the sky blue?", tokens=24)))


def _cold_load(rig: Rig, path: Path, work: Generate) -> Result:
    model = rig.model(path)
    rig.settle()
    rig.make_cold(model)
    rig.app.forecasts.estimate(model, Tuning())  # as the window does when a model is chosen
    rig.make_cold(model)
    result = rig.explained(rig.ask(model, work), "Keep it warm")
    rig.unload()
    rig.forget_prompts()
    rig.take(result)
    rig.app.residents.submit(model, None, _CLIENT).wait()
    rig.settle()
    return result._replace(fixed=rig.ask(model, work))


def cold_file(rig: Rig) -> Result:
    return _cold_load(rig, generated("one-b"), Generate(prompt=[5, 6, 7, 8], max_tokens=1))


def cold_file_that_is_only_mapped(rig: Rig) -> Result:
    return _cold_load(rig, small(), Generate(prompt=[5, 6, 7, 8], max_tokens=1))


def _from_a_slow_drive(rig: Rig, path: Path, tokens: int) -> Result:
    with throttled("hdd") as folder:
        work = Generate(prompt=[*range(3, 3 + tokens)], max_tokens=1)
        result = _cold_load(rig, folder / path.name, work)
        rig.unload()
    assert any("drive" in remedy.saving.change for remedy in result.remedies)
    return result


def slow_drive(rig: Rig) -> Result:
    return _from_a_slow_drive(rig, small(), 4)


def swap(rig: Rig) -> Result:
    rig.app.settings.update(max_loaded_models=1)
    first, second = rig.model(generated("one-b")), rig.model(starter())
    sum(read_through(first.files))

    def alternate(token: int) -> RequestRecord:
        for model in (first, second, first):
            rig.settle()
            token += 1
            record = rig.ask(model, Generate(prompt=[token] * 4, max_tokens=1))
        return record

    result = rig.explained(alternate(10), "Allow 2 models")
    rig.take(result)
    return result._replace(fixed=alternate(20))


def _behind_a_reply(rig: Rig, work: Generate, reply_tokens: int) -> Result:
    model = rig.warm(tuning=Tuning(slots=1))
    rig.send(model, _chat("Tell a story.", tokens=reply_tokens, measuring=True), "a storyteller")
    result = rig.explained(rig.ask(model, work), "Sending it while")
    assert result.record.causes[0].subject == "a storyteller"
    rig.forget_prompts()
    return result._replace(fixed=rig.ask(model, work))


def queue(rig: Rig) -> Result:
    return _behind_a_reply(rig, _chat("Why is the sky blue?"), 400)


def long_prompt(rig: Rig) -> Result:
    model = rig.warm()
    result = rig.explained(rig.ask(model, _chat(prose(2000))), "A prompt half")
    return result._replace(fixed=rig.ask(model, _chat(prose(1000, 1))))


def changed_prefix(rig: Rig) -> Result:
    model, text = rig.warm(), prose(1500)
    rig.ask(model, _chat(f"It is 9:15. {text}"))
    result = rig.explained(rig.ask(model, _chat(f"It is 9:16. {text}")), "Moving what changes")
    rig.ask(model, _chat(f"{text} It is 9:17."))
    return result._replace(fixed=rig.ask(model, _chat(f"{text} It is 9:18.")))


def images(rig: Rig) -> Result:
    model = rig.warm(Path(os.environ["PREHEAT_REAL"], "SmolVLM-256M-Instruct-F16.gguf"))

    def look(*words: str) -> RequestRecord:
        pictures = [base64.b64decode(picture(word, size=(640, 160))) for word in words]
        marked = {image_mark(one): one for one in pictures}
        return rig.ask(model, _chat("".join(marked) + "What do these say?", images=marked))

    return rig.explained(look("cat", "dog"), "One image fewer")._replace(fixed=look("owl"))


def _on_a_busy_cpu(rig: Rig, model: Model, work: Generate) -> Result:
    with _busy_programs(2 * len(rig.app.hardware.cpus())):
        result = rig.explained(rig.ask(model, work), "Closing or pausing")
    rig.forget_prompts()
    time.sleep(1)
    return result._replace(fixed=rig.ask(model, work))


def busy_cpu(rig: Rig) -> Result:
    """Nothing is known of the model's pace on a quiet machine."""
    return _on_a_busy_cpu(rig, rig.warm(), _chat(prose(600), tokens=1))


def busy_cpu_and_long_prompt(rig: Rig) -> Result:
    model = rig.warm()
    rig.ask(model, _chat(prose(1000, 1)))
    return _on_a_busy_cpu(rig, model, _chat(prose(1500), tokens=1))


def growth(rig: Rig) -> Result:
    model = rig.warm(small())
    work = Generate(prompt=[5, 6, 7, 8], max_tokens=1, context=131_072)
    result = rig.explained(rig.ask(model, work), "Setting a large enough context")
    rig.app.selection.tune(model, Tuning(context=131_072))
    rig.app.residents.submit(model, None, _CLIENT).wait()
    rig.settle()
    rig.forget_prompts()
    return result._replace(fixed=rig.ask(model, work))


def _spill(rig: Rig, speedup: int, fix: str) -> Result:
    """The worker and the device have one thread each, and neither repacks its weights."""
    with rpc_server(8 * GIB, speedup) as host:
        rig.app.settings.update(rpc_hosts=(host,))
        records = []
        for layers in (8, 99):
            model = rig.warm(tuning=Tuning(gpu_layers=layers, threads=1, repack=False))
            records.append(rig.ask(model, _chat(prose(500, layers), tokens=1)))
        rig.unload()
        return rig.explained(records[0], fix)._replace(fixed=records[1] if fix else None)


def spill(rig: Rig) -> Result:
    return _spill(rig, 8, "A card that holds it all")


def spill_that_costs_nothing(rig: Rig) -> Result:
    """The device is no faster than the CPU, so the spill must not get the blame."""
    return _spill(rig, 1, "")


def queue_and_long_prompt(rig: Rig) -> Result:
    return _behind_a_reply(rig, _chat(prose(800)), 700)


def slow_drive_and_long_prompt(rig: Rig) -> Result:
    return _from_a_slow_drive(rig, generated("one-b"), 200)


def client_that_gave_up(rig: Rig) -> Result:
    job = rig.send(rig.warm(), _chat(prose(4000)))
    time.sleep(3)
    rig.app.residents.cancel(job)
    return rig.explained(rig.record_of(job))


# The causes that must come first, in order. A healthy wait is not slow, and gets no advice.
_CASES: dict[Callable[[Rig], Result], tuple[str, ...]] = {
    healthy_question: (),
    healthy_next_turn: (),
    healthy_new_chat: (),
    healthy_beside_a_busy_program: (),
    cold_file: ("reloaded",),
    cold_file_that_is_only_mapped: ("reloaded",),
    slow_drive: ("reloaded",),
    swap: ("reloaded",),
    queue: ("queue",),
    long_prompt: ("long-prompt",),
    changed_prefix: ("long-prompt",),
    images: ("images",),
    busy_cpu: ("busy-cpu",),
    growth: ("grew",),
    spill: ("spilled",),
    spill_that_costs_nothing: ("long-prompt",),
    client_that_gave_up: ("long-prompt",),
    busy_cpu_and_long_prompt: ("busy-cpu", "long-prompt"),
    queue_and_long_prompt: ("queue", "long-prompt"),
    slow_drive_and_long_prompt: ("reloaded", "long-prompt"),
}


def _run(case: Callable[[Rig], Result]) -> Result:
    shutil.rmtree(WORK / "causes", ignore_errors=True)
    with Preheat(Profile.under(WORK / "causes")) as app:
        app.settings.update(measure_when_idle=False)
        app.start()
        return case(Rig(app))


def _judge(result: Result, planted: tuple[str, ...]) -> tuple[bool, float | None]:
    """Returns whether the account is right, and the error of the fix's promise in percent."""
    record, error, promise = result.record, None, ""
    is_right = tuple(cause.code for cause in record.causes[: len(planted)]) == planted
    is_right &= abs(sum(cause.seconds for cause in record.causes) - record.wait) < 1e-6
    if not planted:
        is_right &= not (record.is_slow or result.remedies)
    if result.fixed:
        offered = (
            one.saving for one in result.remedies if one.saving.change.startswith(result.fix)
        )
        promised = next((saving.seconds for saving in offered), 0.0)
        saved = record.wait - result.fixed.wait
        error = 100 * abs((promised - saved) / saved)
        promise = f"; “{result.fix}…” promised {promised:.2f} s and saved {saved:.2f}"
    causes = ", ".join(f"{cause.code} {cause.seconds:.2f}" for cause in record.causes[:3])
    print(f"  {'right' if is_right else 'WRONG'}: {causes}{promise}", flush=True)
    return is_right, error


def main() -> None:
    rounds, names = int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:]
    rights, errors = [], {}
    for case, planted in _CASES.items():
        if not names or case.__name__ in names:
            print(case.__name__, flush=True)
            judged = [_judge(_run(case), planted) for _ in range(rounds)]
            rights += [is_right for is_right, _ in judged]
            if own := [error for _, error in judged if error is not None]:
                errors[case.__name__] = median(own)
    verdict(f"Right accounts of {len(rights)}", sum(rights), at_least=len(rights))
    for name, error in errors.items():
        verdict(f"Median % error of the fix, {name}", error, at_most=25)


if __name__ == "__main__":
    main()
