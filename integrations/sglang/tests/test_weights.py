"""A page is shared only between engines whose weights are known to be the same."""

import threading
from types import SimpleNamespace
from unittest.mock import MagicMock

import faults
import pytest
import rig
import snapshots
from faults import on_disk
from rig import TOKENS, Engine, carries_over, prompt
from sglang.srt.managers import io_struct
from sglang.srt.managers.scheduler_components import weight_updater

from kvhost_sglang import plugin, updates, weights

COMMITS = ("a" * 40, "b" * 40)


@pytest.fixture
def model(tmp_path):
    return rig.write_model(tmp_path / "model")


@pytest.fixture
def kv(tmp_path):
    return tmp_path / "kv"


@pytest.fixture
def updater(monkeypatch):
    """Return SGLang's own manager of updates for an engine, over a model that only says yes."""
    monkeypatch.setattr(weight_updater, "control_request_barrier", lambda: None)
    monkeypatch.setattr(weight_updater, "get_parallel", MagicMock())

    def of(engine):
        runner = MagicMock()
        runner.weight_updater.load_rejection.return_value = None
        runner.weight_updater.update_weights_from_disk.return_value = (True, "")
        runner.weight_updater.update_weights_from_ipc.return_value = (True, "")
        return weight_updater.SchedulerWeightUpdaterManager(
            tp_worker=SimpleNamespace(weight_update_runners=lambda: [("target", runner)]),
            draft_worker=None,
            memory_saver_adapter=None,
            flush_cache=lambda **_: engine.controller.reset() or True,
            is_fully_idle=None,
            scheduler=MagicMock(),
        )

    return of


def from_disk(manager, path, **more):
    request = io_struct.UpdateWeightFromDiskReqInput(model_path=str(path), weight_version="2", **more)
    assert manager.update_weights_from_disk(request).success


def from_a_trainer(manager):
    request = io_struct.UpdateWeightsFromIPCReqInput(zmq_handles={}, weight_version="2")
    assert manager.update_weights_from_ipc(request).success


def test_weights_are_known_by_content_and_not_by_place(model, kv, tmp_path):
    plain = {"kvhost": on_disk(kv) | {"model": {}}}
    assert carries_over(model, kv, plain, plain | {"model": rig.write_model(tmp_path / "copy")})
    rig.write_model(model, "tuned")
    with Engine(model, **plain) as engine:
        assert engine.load(prompt(1)) == 0
        assert engine.store(prompt(1)) == engine.load(prompt(1)) == TOKENS


def test_an_adapter_is_known_by_content(model, kv, tmp_path):
    adapter = rig.write_model(tmp_path / "adapter", "first")
    lora = {"enable_lora": True, "lora_paths": [f"mine={adapter}"]}
    assert carries_over(model, kv, lora, lora)
    rig.write_model(adapter, "second")
    with Engine(model, on_disk(kv), **lora) as engine:
        assert engine.load(prompt(1)) == 0


def test_a_branch_on_the_hub_is_known_by_its_commit(kv, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--org--model"
    (repository / "refs").mkdir(parents=True)
    hits = []
    for commit in (*COMMITS, COMMITS[0]):
        rig.write_model(repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit)
        with Engine("org/model", on_disk(kv)) as engine:
            hits.append(engine.load(prompt(1)))
            engine.store(prompt(1))
    assert hits == [0, 0, TOKENS]


def test_a_name_does_not_stand_in_for_a_snapshots_commit(kv, tmp_path):
    first, second = (rig.write_model(tmp_path / "models--org--model/snapshots" / commit) for commit in COMMITS)
    moved = rig.write_model(tmp_path / "elsewhere/models--org--model/snapshots" / COMMITS[0])
    named = {"kvhost": on_disk(kv) | {"model": {"name": "m"}}}
    assert carries_over(first, kv, named, named | {"model": moved})
    assert not carries_over(first, kv, named, named | {"model": second})


def test_a_snapshot_that_was_edited_is_not_its_commit(model, kv, tmp_path):
    snapshot, hits = snapshots.download(model, tmp_path, COMMITS[0]), []
    for text in (None, "base", "tuned", "tuned"):
        if text:
            snapshots.write_through(snapshot / "model.safetensors", text)
        with Engine(snapshot, on_disk(kv)) as engine:
            hits.append(engine.load(prompt(1)))
            engine.store(prompt(1))
    assert hits == [0, TOKENS, 0, TOKENS]


def test_weights_that_no_file_describes_hit_only_in_their_own_run(model, kv):
    for _ in range(2):
        with Engine(model, on_disk(kv), load_format="dummy") as engine:
            assert engine.load(prompt(1)) == 0
            assert engine.store(prompt(1)) == engine.load(prompt(1)) == TOKENS


def test_files_that_changed_after_the_start_prove_nothing(model, kv):
    def replace_while_loading():
        weights.started_at = lambda: (model / "model.safetensors").stat().st_ctime - 1
        return rig.mha()

    assert not carries_over(model, kv, {"device": replace_while_loading}, {})


@pytest.mark.parametrize("flush", [True, False])
def test_a_page_that_was_queued_before_an_update_is_not_stored_under_it(model, kv, tmp_path, updater, flush):
    with Engine(model, on_disk(kv)) as engine:
        store = engine.controller.page_set_func

        def update_and_store(*arguments):
            engine.controller.page_set_func = store
            from_disk(updater(engine), rig.write_model(tmp_path / "tuned", "tuned"), flush_cache=False)
            return store(*arguments)

        engine.controller.page_set_func = update_and_store
        assert engine.store(prompt(1)) == 0
        if flush:
            engine.controller.reset()
        assert engine.load(prompt(1)) == 0
        assert engine.store(prompt(2)) == engine.load(prompt(2)) == (TOKENS if flush else 0)


def test_updates_from_disk_are_known_by_content_and_not_by_version(model, kv, tmp_path, updater):
    hits = []
    for tensors in ("one run's", "another's", "one run's"):
        with Engine(model, on_disk(kv)) as engine:
            engine.store(prompt(1))
            from_disk(updater(engine), rig.write_model(tmp_path / "step", tensors))
            hits.append(engine.load(prompt(1)))
            engine.store(prompt(1))
    assert hits == [0, 0, TOKENS]


def test_updates_from_a_trainer_hit_only_in_their_own_run(model, kv, updater, monkeypatch):
    for run in ("first", "second"):
        monkeypatch.setenv("SGLANG_RUN_ID", run)
        with Engine(model, on_disk(kv)) as engine:
            engine.store(prompt(1))
            for _ in range(2):
                from_a_trainer(updater(engine))
                assert engine.load(prompt(1)) == 0
                assert engine.store(prompt(1)) == engine.load(prompt(1)) == TOKENS


@pytest.mark.parametrize(
    ("hook", "asked", "changes"),
    [
        (updates.on_release, io_struct.ReleaseMemoryOccupationReqInput(), True),
        (updates.on_release, io_struct.ReleaseMemoryOccupationReqInput(tags=["kv_cache"]), False),
        (updates.on_check, io_struct.CheckWeightsReqInput(action="reset_tensors"), True),
        (updates.on_check, io_struct.CheckWeightsReqInput(action="checksum"), False),
    ],
)
def test_discarding_the_weights_is_an_update(model, kv, hook, asked, changes):
    rig.configure(model, {})
    hook(lambda *_: None, None, asked)
    assert updates.history.stale == changes


def test_a_flush_alone_changes_no_key_and_waits_for_no_store(model, kv):
    with Engine(model, on_disk(kv, job_timeout="1h")) as engine:
        engine.store(prompt(1))
        (connector,) = faults.bridges()[0].children()
        faults.freeze(connector)
        client = engine.controller.storage_backend._client
        stored = []
        hung = threading.Thread(target=lambda: stored.append(engine.store(prompt(2))), daemon=True)
        hung.start()
        faults.wait_until(lambda: client._calls, "the store to be under way")
        (call,) = client._calls
        engine.controller.reset()
        assert call.result.done() and not call.deadline
        connector.resume()
        assert engine.load(prompt(1)) == TOKENS


def test_it_does_not_start_without_its_plugin(model, kv, monkeypatch):
    monkeypatch.setattr(plugin, "missing", "it is left out")
    with pytest.raises(Exception, match="would not hear of new weights, because it is left out"):
        Engine(model, on_disk(kv))
