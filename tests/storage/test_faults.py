import shutil

import pytest

from launcher.app import Preheat
from launcher.storage.profile import Profile
from tests.support.talk import ask


@pytest.mark.engine
def test_a_profile_that_cannot_be_written_still_does_the_main_job(home, add_model):
    path = shutil.move(add_model(), home)
    (home / "file").touch()  # nothing can be made below a file, even by root
    with Preheat(Profile.under(home / "file/preheat")) as app:
        app.settings.update(idle="1 h")
        model = app.library.resolve(str(path))
        assert app.forecasts.estimate(model, app.selection.tuning_of(model)).fit.exact
        assert ask(app, model).finished.output_tokens
        app.telemetry.flush()
        assert len(app.telemetry.requests()) == 1
        assert [name in " ".join(app.notices.all) for name in ("settings.json", "history")] == [
            True,
            True,
        ]


@pytest.mark.engine
def test_two_programs_share_one_profile(add_model):
    add_model()
    with Preheat() as window, Preheat() as command:
        for app in (window, command, window):
            ask(app, app.library.resolve("tiny"))
            app.telemetry.flush()
        assert [len(app.telemetry.requests()) for app in (window, command)] == [3, 3]
        assert window.notices.all == command.notices.all == []
