"""A download is one whole version of a GGUF file, or an error."""

import pytest

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.common.files import locked
from launcher.hub import download
from launcher.models.synthetic import write_model
from tests.support import shapes

PAGE = b"\n<!DOCTYPE html><title>Sign in</title>" + b" " * 5000


@pytest.fixture
def versions(hub, tmp_path):
    made = [
        write_model(tmp_path / "m.gguf", shapes.DENSE, seed=seed).read_bytes() for seed in (0, 1)
    ]
    hub.put("o/r/m.gguf", made[0])
    return made


def order_of(app, reference):
    return app.downloads.order(app.remote.choose(app.remote.reference(reference))[0])


def fetch(app, order):
    app.downloads.start(order)
    path = app.downloads.wait(order)
    assert list(path.parent.iterdir()) == [path]
    return path.read_bytes()


def begin(app, order):
    def pause(transfer):
        if transfer.order == order and transfer.done and transfer.state == "running" and not paused:
            paused.append(app.downloads.pause(order))

    paused = []
    app.downloads.changed.connect(pause)
    app.downloads.start(order)
    app.downloads.wait(order)


@pytest.mark.parametrize("etags", [True, False])
@pytest.mark.parametrize("when", ["between runs", "between connections"])
def test_a_file_that_changes_during_a_resume_arrives_as_one_version(hub, versions, etags, when):
    hub.sends_etags, link = etags, f"{hub.file_url}/o/r/m.gguf"

    def change():
        if any(part.stat().st_size > 10**6 for part in order.path.parent.glob(".*.part")):
            hub.put("o/r/m.gguf", versions[1])

    with Preheat() as app:
        order = order_of(app, link)
        if when == "between runs":
            begin(app, order)
            hub.put("o/r/m.gguf", versions[1])
    hub.drop_after, hub.before_sending = 1_500_000, change
    with Preheat() as app:
        assert fetch(app, order) == versions[1]
    assert any("If-Range" in headers for _, _, headers in hub.requests) == etags
    with Preheat() as app:
        assert app.downloads.transfers == {}


def test_a_login_page_is_refused_and_costs_nothing_that_has_come(app, hub, versions):
    order = order_of(app, link := f"{hub.file_url}/o/r/m.gguf")
    begin(app, order)
    (part,) = order.path.parent.glob(".*.part")
    size = part.stat().st_size
    hub.put("o/r/m.gguf", PAGE)
    for attempt in (lambda: order_of(app, link), lambda: fetch(app, order)):
        with pytest.raises(PreheatError, match="a login page"):
            attempt()
    assert (part.stat().st_size, order.path.exists()) == (size, False)
    hub.put("o/r/m.gguf", versions[0])
    assert fetch(app, order) == versions[0]


def test_a_file_that_the_server_has_only_in_part_is_no_model(app, hub, versions):
    hub.put("o/r/m.gguf", versions[0][:-9000])
    with pytest.raises(PreheatError, match="cut short"):
        fetch(app, order_of(app, f"{hub.file_url}/o/r/m.gguf"))
    assert app.library.rescan().models == ()


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_huge_file_comes_in_bounded_ranges(app, hub, versions, monkeypatch, honours_ranges):
    monkeypatch.setattr(download, "LONGEST_RANGE", 1_000_000)
    order, hub.honours_ranges = order_of(app, "o/r"), honours_ranges
    hub.requests.clear()
    assert fetch(app, order) == versions[0]
    spans = [headers["Range"] for to_hub, _, headers in hub.requests if not to_hub]
    size = len(versions[0])
    wanted = [f"bytes={at}-{min(size, at + 10**6) - 1}" for at in range(0, size, 10**6)]
    assert spans == (wanted if honours_ranges else wanted[:1])


def test_two_preheats_lose_nothing_of_each_other_s(app, hub, versions):
    hub.put("o/s/n.gguf", versions[1])
    with Preheat() as other:
        orders = [order_of(app, "o/r"), order_of(other, "o/s")]
        begin(app, orders[0]), begin(other, orders[1])
    with Preheat() as third:
        assert list(third.downloads.transfers) == orders
        with (
            locked(orders[1].path, 0, transient=True),
            pytest.raises(PreheatError, match="Another"),
        ):
            third.downloads.discard(orders[1])
    assert fetch(app, orders[0]) == versions[0]
    with Preheat() as fourth:
        assert list(fourth.downloads.transfers) == orders[1:]
        assert list(orders[1].path.parent.glob(".*.part"))
