"""`alias` and `move`."""

from launcher.cli.core import core
from launcher.cli.output import progress_bar, say
from launcher.common.parsing import parse_path, unquote


def alias(text: str, name: str, *, remove: bool) -> None:
    with core() as app:
        model = app.library.resolve(text)
        (app.library.remove_alias if remove else app.library.add_alias)(model, name)
    say(f"{model.name} {'no longer' if remove else 'now also'} answers to “{unquote(name)}”.")


def move(text: str, folder: str) -> None:
    with core() as app, progress_bar() as report:
        moved = app.model_files.move(app.library.resolve(text), parse_path(folder), report)
    say(moved.path)
