import logging
import shutil
from pathlib import Path

import pytest

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.hub.reference import Reference
from launcher.models.synthetic import write_model
from tests.support import shapes
from tests.support.vision import write_projector


@pytest.fixture
def shards(hub, tmp_path):
    write_model(tmp_path / "source/m.gguf", shapes.DENSE, tensors_per_shard=30)
    for path in sorted((tmp_path / "source").iterdir()):
        hub.put(f"o/r/{path.name}", path)
    return list(hub.files.values())


def order_of(app, reference="o/r"):
    remote = app.remote
    return app.downloads.order(remote.catalogue(remote.reference(reference)).offers[0])


def fetch(app, order):
    app.downloads.start(order)
    return [path.read_bytes() for path in sorted(app.downloads.wait(order).parent.iterdir())]


def test_dropped_connections_are_resumed_and_the_model_appears_only_when_whole(app, hub, shards):
    hub.drop_after, listed = 900_000, []
    app.downloads.changed.connect(
        lambda t: listed.append((t.state, len(app.library.rescan().models)))
    )
    assert fetch(app, order_of(app)) == shards
    assert set(listed) == {("running", 0), ("done", 1)}
    assert "bytes=900000-" in [headers["Range"] for _, _, headers in hub.requests]


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_paused_download_goes_on_after_a_restart(hub, shards, honours_ranges):
    with Preheat() as first:
        order = order_of(first)
        first.downloads.changed.connect(
            lambda t: first.downloads.pause(order) if t.done and t.state == "running" else None
        )
        first.downloads.start(order)
        first.downloads.wait(order)
    hub.honours_ranges = honours_ranges
    hub.requests.clear()
    with Preheat() as second:
        assert (
            second.downloads.transfers[order].state,
            hub.requests,
            second.library.rescan().models,
        ) == ("paused", [], ())
        assert fetch(second, order) == shards
    assert hub.requests[0][2]["Range"].startswith("bytes=")
    with Preheat() as third:
        assert third.downloads.transfers == {}


def test_a_projector_comes_with_its_model_and_is_paired(app, hub, shards, tmp_path):
    projector = write_projector(tmp_path / "mmproj-m-F16.gguf", shapes.DENSE.width)
    hub.put(f"o/r/{projector.name}", projector)
    assert fetch(app, order_of(app)) == [*shards, projector.read_bytes()]
    [model] = app.library.rescan().models
    assert Path(model.projector.path).name == projector.name


def test_a_wrong_checksum_leaves_no_model_and_a_retry_works(app, hub, shards):
    name = list(hub.files)[-1]
    hub.files[name] = shards[-1][:-1] + b"?"
    with pytest.raises(PreheatError, match="SHA-256"):
        fetch(app, order_of(app))
    assert app.library.rescan().models == ()
    hub.files[name] = shards[-1]
    assert fetch(app, order_of(app)) == shards


def test_space_is_checked_first(app, hub, shards, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(PreheatError, match="needs 4 MiB"):
        fetch(app, order_of(app))
    assert not any("resolve" in path for _, path, _ in hub.requests)


def test_a_user_s_own_file_is_never_overwritten(app, shards):
    order = order_of(app)
    order.path.parent.mkdir(parents=True)
    order.path.write_bytes(b"mine")
    with pytest.raises(PreheatError, match="is another file"):
        fetch(app, order)
    assert order.path.read_bytes() == b"mine"


def test_the_token_goes_only_to_the_hub_and_into_no_file(app, hub, shards, monkeypatch, caplog):
    monkeypatch.setenv("HF_TOKEN", "hf_theRightToken")
    hub.gated = True
    with caplog.at_level(logging.DEBUG):
        assert fetch(app, order_of(app)) == shards
        assert fetch(app, order_of(app, f"{hub.file_url}/{next(iter(hub.files))}")) == shards
    assert {(to_hub, "Authorization" in headers) for to_hub, _, headers in hub.requests} == {
        (True, True),
        (False, False),
    }
    assert "theRightToken" not in caplog.text + (app.profile.data / "downloads.json").read_text(
        "utf-8"
    )


def test_a_proxy_is_honoured(app, hub, shards, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "http://hub.invalid")
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, hub.url)
    assert len(app.remote.catalogue(Reference("o/r")).offers) == 1


def test_a_hostile_name_stays_inside_the_folder(app, hub, shards):
    hub.put("o/evil/../../../../out.gguf", b"x")
    order = order_of(app, "o/evil")
    assert order.path.resolve().is_relative_to(Path(order.folder, "o", "evil").resolve())
