"""Wires the parts together, and holds the rules that span them."""

from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from launcher.app.caretaker import Caretaker
from launcher.app.downloads import Downloads
from launcher.app.learning import Learning
from launcher.app.library import Library
from launcher.app.notices import Notices
from launcher.app.paging_watch import PagingWatch
from launcher.app.planner import Planner
from launcher.app.recorder import Recorder
from launcher.forecast.advice import Fix, next_smaller
from launcher.hardware.probe import Hardware
from launcher.models.model import Model
from launcher.models.tuning import Tuning
from launcher.residency import state
from launcher.residency.job import Job, Outcome
from launcher.residency.status import Status
from launcher.residency.supervisor import Supervisor
from launcher.storage.conversations import Conversations
from launcher.storage.history import History
from launcher.storage.profile import Profile
from launcher.storage.settings import Settings, SettingsFile
from launcher.worker.messages import Work

Condition = Literal["cold", "loading", "warm", "spilled", "paged-out", "unloading"]
_CONDITIONS: dict[state.Stage, Condition] = {
    "cold": "cold",
    "loading": "loading",
    "ready": "warm",
    "stopping": "unloading",
}


class Preheat:
    """Making one starts no process and reads no model. Its own methods return at once."""

    def __init__(self, profile: Profile | None = None, hardware: Hardware | None = None) -> None:
        self.profile = profile or Profile.current()
        self.hardware = hardware or Hardware()
        self.notices = Notices()
        self.settings = SettingsFile(self.profile.settings, self.notices.add)
        self.history = History(self.profile.history, self.notices.add)
        self.conversations = Conversations(self.profile.conversations)
        self.library = Library(self.profile, self.settings)
        self.downloads = Downloads(self.profile, self.library)
        self.learning = Learning(self.history)
        self.planner: Planner = Planner(
            self.profile,
            self.settings,
            self.hardware,
            self.library,
            self.learning,
            lambda: self.status.resident,
        )
        self.supervisor: Supervisor = Supervisor(self.planner.load_plan)
        self.paging = PagingWatch(self.supervisor, self.hardware)
        self.recorder = Recorder(
            self.supervisor, self.history, self.learning, self.hardware, self.paging
        )
        self.caretaker = Caretaker(self)
        self.on_battery = False
        self.context_for_all: int | None = None  # in place of each model's own, for this run
        self._started = False
        self.pinned: state.Target | None = None
        self._configure()
        self.supervisor.post(state.SetIdle(self.settings.now.idle_seconds))
        self.settings.changed.connect(self._settings_changed)
        self.library.changed.connect(lambda _: self._pin())

    def __enter__(self) -> "Preheat":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """For a program that stays: the standby worker, the pinned model and the caretaker."""
        self._started = True
        self.on_battery = self.settings.now.release_on_battery and self.hardware.on_battery()
        self._configure()
        self._pin()
        self.caretaker.start()

    def close(self) -> None:
        self.library.close()
        self.downloads.close()
        self.caretaker.close()
        self.supervisor.close()
        self.planner.close()
        self.recorder.close()
        self.conversations.trim(self.settings.now.conversation_room)
        self.history.close()
        self.settings.close()

    @property
    def status(self) -> Status:
        return self.supervisor.status

    @property
    def condition(self) -> Condition:
        """The state of the worker, in the words that users see."""
        paging = self.paging.worst
        if paging and paging.residence != "resident":
            return paging.residence
        return _CONDITIONS[self.status.stage]

    def model_at(self, path: str | None) -> Model | None:
        """A loaded model stays usable when its file is gone."""
        resident = self.status.resident
        listed = self.library.at(path)
        if (not listed or listed.problem) and resident and resident.target.model.path == path:
            return resident.target.model
        return listed

    @property
    def chosen(self) -> Model | None:
        """The one that the window shows."""
        usable = (model for model in self.library.listing.models if not model.problem)
        return self.model_at(self.settings.now.chosen) or next(usable, None)

    @property
    def default_model(self) -> Model | None:
        """For a request that names none. Browsing the list does not displace a pinned model."""
        return self.model_at(self.settings.now.pinned) or self.chosen

    def choose(self, model: Model) -> None:
        self.settings.update(chosen=model.path)

    def tuning_of(self, model: Model) -> Tuning:
        tuning = self.settings.now.tuning.get(model.path, Tuning())
        return replace(tuning, context=self.context_for_all) if self.context_for_all else tuning

    def tune(self, model: Model, tuning: Tuning) -> None:
        """Takes effect at the next request, or at once if the model is pinned."""
        others = {
            path: kept for path, kept in self.settings.now.tuning.items() if path != model.path
        }
        self.settings.update(
            tuning=others if tuning == Tuning() else {**others, model.path: tuning}
        )

    def smaller_plan(self) -> Fix | None:
        """What to try next, if the last load ran out of memory."""
        status = self.status
        if (
            status.failure
            and status.failure.code == "out-of-memory"
            and status.target
            and status.plan
        ):
            return next_smaller(status.target.tuning, status.plan.fit)
        return None

    def keep_warm(self, model: Model | None) -> None:
        """None returns to the idle timer."""
        self.pinned = None if model else self.pinned  # pinning again retries a failed load
        self.settings.update(pinned=model.path if model else None)
        self._pin()

    def submit(
        self,
        model: Model,
        work: Work | None,
        client: str,
        listener: Callable[[str | Outcome], None] = lambda _: None,
        *,
        keep_alive: float | None = None,
        warm_up: bool | None = None,
        tuning: Tuning | None = None,
    ) -> Job:
        """Loads the model if need be. Without `work` that is all."""
        job = Job(state.Target(model, tuning or self.tuning_of(model)), work, client, listener)
        reason = f"a request came from {client}" if work else f"{client} asked for it"
        self.supervisor.submit(job, reason, keep_alive, warm_up)
        return job

    def cancel(self, job: Job) -> None:
        self.supervisor.post(state.Cancel(job.id))

    def unload(self, reason: str) -> None:
        """Ends any request, and turns Keep warm off."""
        self.pinned = None
        self.supervisor.post(state.Unload(reason, save=self.settings.now.resume_conversations))
        self.settings.update(pinned=None)

    def release(self, model: Model, reason: str) -> None:
        """Unloads the model once it is idle, unless it is pinned."""
        self.supervisor.post(state.Release(model.identity, reason))

    def restart(self, reason: str) -> None:
        """Ends the worker. A pinned model loads again."""
        self.supervisor.post(state.Unload(reason, save=self.settings.now.resume_conversations))
        self.pinned = None
        self._pin()

    def set_on_battery(self, on_battery: bool) -> None:
        if on_battery != self.on_battery:
            self.on_battery = on_battery
            self._pin()
            if on_battery and (target := self.status.target):
                self.release(target.model, "the computer went on battery")

    def _configure(self) -> None:
        settings = self.settings.now
        self.planner.standby = self._started and settings.standby
        self.supervisor.configure(
            self.profile.engine(settings.engine), standby=self.planner.standby
        )

    def _pin(self) -> None:
        path = self.settings.now.pinned if self._started and not self.on_battery else None
        model = self.model_at(path)
        target = state.Target(model, self.tuning_of(model)) if model else None
        if target != self.pinned:
            self.pinned = target
            self.supervisor.post(state.Pin(target))

    def _settings_changed(self, before: Settings, after: Settings) -> None:
        if before.idle != after.idle:
            self.supervisor.post(state.SetIdle(after.idle_seconds))
        if (before.engine, before.standby) != (after.engine, after.standby):
            self._configure()
        if (before.engine, before.rpc_hosts) != (after.engine, after.rpc_hosts):
            self.restart("the engine's settings changed")
        self._pin()
