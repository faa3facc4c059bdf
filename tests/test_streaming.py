"""Live streams against batches, with bad samples, many streams, and restarts."""

import dataclasses
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from conftest import SMALL

import jetsc
from jetsc.compilation import compile_clock
from jetsc.series.arrays import as_batch
from jetsc.streaming import Streams, pool
from jetsc.streaming.packing import Packing

NEVER = jetsc.FixedTime(10**6)
RULES = [
    None,
    NEVER,
    jetsc.Threshold(0.9),
    jetsc.FixedTime(7),
    jetsc.FixedTime(fraction=1.0),
    jetsc.ECDIRE(),
    jetsc.MarginTime(),
    jetsc.MinCost(0.8),
    jetsc.MinCost(costs=[[0, 1, 1], [30, 0, 30], [1, 1, 0]], delay=2),
]


@pytest.fixture
def clf(fitted):
    return fitted("sinn")


@pytest.fixture
def x(toy):
    return toy[1].x


def awkward_series(clf, data):
    """Ordinary series, and gaps at each place where streams and batches could disagree."""
    batch, horizon = as_batch(data.x), clf.horizon
    x = np.full((16, batch.shape[1], horizon + 6), np.nan)
    x[:10, :, : batch.shape[2]] = batch[:10]
    x[10:] = np.random.default_rng(0).normal(size=x[10:].shape)
    x[0] = np.nan
    x[1, :, :3] = np.nan
    x[2, :, 1:] = np.nan
    x[3, 0] = np.nan
    x[4, :, 6] = np.nan
    x[10, :, horizon - 2 :] = np.nan  # ends just short of the horizon
    x[11, :, horizon - 2 : horizon + 3] = np.nan  # looks the same until it resumes
    x[12, :, horizon:] = np.nan
    return x


def assert_equal_to_batch(updates, clf, x, rule=None):
    batch = clf.decide(x, rule)
    updates = [updates[case] for case in range(len(x))]
    assert all(update.decided for update in updates)
    assert [update.label for update in updates] == batch.label.tolist()
    assert [update.time for update in updates] == batch.time.tolist()
    assert [update.forced for update in updates] == batch.forced.tolist()
    np.testing.assert_allclose([u.confidence for u in updates], batch.confidence, atol=1e-4)


def random_ticks(x, seed):
    """Series (cases, channels, time) joining late, skipping, in any order, in any chunks."""
    rng = np.random.default_rng(seed)
    sent = np.zeros(len(x), int)
    while (sent < x.shape[2]).any():
        tick = {}
        for case in rng.permutation(len(x))[: rng.integers(len(x) + 1)].tolist():
            chunk = x[case, :, sent[case] : sent[case] + rng.choice([0, 1, 1, 1, 2, 9])]
            sent[case] += chunk.shape[1]
            tick[case] = chunk[:, 0] if chunk.shape[1] == 1 else chunk
        yield tick, sent


@pytest.mark.parametrize(
    ("name", "normalise"), [*((name, "global") for name in SMALL), ("sinn", "running")]
)
def test_any_schedule_gives_the_batch_results(name, normalise, fitted, ragged_toy):
    clf = fitted(name, ragged=True, normalise=normalise)
    x = awkward_series(clf, ragged_toy[1])
    expected = clf.prefix_proba(x)
    live = clf.streams()
    for tick, sent in random_ticks(x, seed=1):
        for case, update in live.push(tick).items():
            row = expected[case, sent[case] - 1] if sent[case] else clf.priors
            np.testing.assert_allclose(update.proba, row, atol=1e-4)
    assert_equal_to_batch(live.close_all(), clf, x)


@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize("seed", range(len(RULES)))
def test_every_rule_decides_as_in_the_batch(seed, follow, fitted, ragged_toy):
    clf, rule = fitted("sinn", ragged=True), RULES[seed]
    x = awkward_series(clf, ragged_toy[1])
    live = Streams(clf, rule, follow=follow)
    for tick, _ in random_ticks(x, seed):
        live.push(tick)
    assert_equal_to_batch(live.close_all(), clf, x, rule)


def test_a_decision_comes_with_its_sample_and_then_stays(clf, x):
    batch, live = clf.decide(x), clf.streams()
    assert (batch.time < clf.horizon).any()
    for time in range(1, clf.horizon + 1):
        updates = live.push_array(np.arange(len(x)), x[:, time - 1])
        np.testing.assert_array_equal(updates.decided, batch.time <= time)
        np.testing.assert_array_equal(updates.time, np.minimum(batch.time, time))
    assert_equal_to_batch(live.push(dict.fromkeys(live, np.full(100_000, 50.0))), clf, x)


def test_chunks_of_different_lengths_can_come_as_one_array(clf, x):
    counts = np.arange(len(x)) % 7
    heads = [series[:count] for series, count in zip(x, counts, strict=True)]
    live = clf.streams(NEVER)
    updates = live.push_array(range(len(x)), np.concatenate(heads)[:, None], counts=counts)
    expected = clf.streams(NEVER).push(dict(enumerate(heads))).values()
    np.testing.assert_allclose(updates.proba, [update.proba for update in expected], atol=1e-6)
    live.push(dict.fromkeys(live))
    np.testing.assert_array_equal(live.lengths(live), counts)
    with pytest.raises(ValueError, match=r"expected \(3, 1\)"):
        live.push_array("ab", [[1], [2]], counts=[1, 2])


def test_packed_arrays_come_back_bit_for_bit():
    rng = np.random.default_rng(0)
    bits = rng.integers(-(2**31), 2**31, size=(5, 2, 3), dtype=np.int32)
    tree = {"nan": bits.view(np.float32), "flag": bits[:, 0, 0] > 0, "none": np.zeros((5, 0), bool)}
    tree |= {"half": np.ones(5, np.float16), "large": np.ones((5, 99), np.float32), "int": bits}
    packing = Packing.of(tree)
    assert len(packing.pack(tree)) == 4
    for back in (
        packing.unpack(jax.jit(packing.pack)(tree)),
        jax.jit(packing.unpack)(packing.pack(tree)),
    ):
        for name, leaf in tree.items():
            assert (back[name].shape, back[name].tobytes()) == (leaf.shape, leaf.tobytes())


def test_every_form_of_a_sample_means_the_same(clf, x, fitted):
    forms = {"float": 2.0, "int": 2, "numpy": np.float32(2), "list": [2], "chunk": [[2]]}
    updates = clf.streams().push(forms)
    for update in updates.values():
        np.testing.assert_allclose(update.proba, clf.prefix_proba([[2.0]])[0, 0], atol=1e-4)

    named = dataclasses.replace(fitted("sinn", ragged=True), channel_names=("flow", "heat"))
    masked = np.ma.array([1.0, 99.0], mask=[False, True])
    updates = named.streams().push(
        {0: [1, np.nan], 1: {"heat": None, "flow": 1}, 2: masked, 3: [[1], [None]], "gap": None}
    )
    for form in (1, 2, 3):
        np.testing.assert_allclose(updates[form].proba, updates[0].proba, atol=1e-6)
    np.testing.assert_allclose(updates["gap"].proba, named.priors, atol=1e-6)
    assert "channels" in named.streams().push({0: {"flow": 1, "cold": 2}})[0].error


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.inf, "infinite"),
        ([0.5, -np.inf], "infinite"),
        ("oops", "real numbers"),
        (1j, "real numbers"),
        (10**400, "real numbers"),
        ([[1], [1, 2]], "real numbers"),
        (np.ones((3, 2)), "1 channel"),
        ({"a": 1}, "no names"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_sample_harms_no_stream(bad, message, clf, x, caplog):
    live = clf.streams()
    live.push(dict(enumerate(x[:, :2])))
    updates = live.push(dict(enumerate(x[:, 2])) | {1: bad})
    assert message in updates[1].error
    assert message in caplog.text
    assert [case for case, update in updates.items() if update.error] == [1]
    live.push(dict(enumerate(x[:, 3:])) | {1: x[1, 2:]})
    assert_equal_to_batch(live.close_all(), clf, x)


def test_a_huge_sample_harms_neither_its_neighbours_nor_the_next_user_of_its_slot(clf, x):
    live = clf.streams()
    live.push({"outlier": [1e300, -1e300], 0: x[0, :2]})
    live.close("outlier")
    live.push(dict(enumerate(x)) | {0: x[0, 2:]})
    assert_equal_to_batch(live.close_all(), clf, x)


def test_a_mistaken_call_changes_nothing(clf):
    live = Streams(clf, NEVER, max_running=2)
    live.push({"a": 1.0})
    with pytest.raises(ValueError, match="'a' appears twice"):
        live.push_array(["a", "a"], [1.0, 2.0])
    with pytest.raises(ValueError, match=r"expected \(2,\)"):
        live.push_array(["a", "b"], [1.0, 2.0, 3.0])
    with pytest.raises(ValueError, match="push_array"):
        live.push([1.0])
    with pytest.raises(ValueError, match="past the limit of 2"):
        live.push(dict.fromkeys("abc", 1.0))
    with pytest.raises(KeyError):
        live.close_all(["a", "b"])
    assert live.push({}) == {}
    assert list(live) == ["a"]
    assert (live["a"].time, live["a"].decided) == (1, False)


def test_two_sets_of_streams_share_nothing_and_a_closed_id_starts_afresh(clf, x):
    one, other = clf.streams(), clf.streams()
    for time in range(x.shape[1]):
        one.push(dict(enumerate(x[:, time])))
        other.push(dict(enumerate(x[::-1, time])))
    assert_equal_to_batch(one.close_all(), clf, x)
    assert_equal_to_batch(other.close_all(), clf, x[::-1])
    assert len(one) == 0
    one.push(dict(enumerate(x[::-1])))
    assert_equal_to_batch(one.close_all(), clf, x[::-1])


def test_threads_can_share_streams(clf, x):
    live = clf.streams()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda case: [live.push({case: v}) for v in x[case]], range(8)))
    assert_equal_to_batch(live.close_all(), clf, x[:8])


def test_a_stream_set_grows_and_shrinks_without_compiling_and_gives_its_memory_back(clf, x):
    expected = clf.prefix_proba(x)
    rng = np.random.default_rng(0)
    cases = rng.integers(len(x), size=3 * pool.PAGE_SLOTS + 5)
    live = clf.streams(NEVER)
    idle_bytes = live.nbytes
    with compile_clock() as clock:
        live.push_array(range(len(cases)), x[cases, :2])
        assert live.nbytes == 4 * idle_bytes
        for time, count in enumerate([len(cases), 700, 33, 1], start=2):
            staying = rng.permutation(list(live))[:count]
            live.close_all(set(live) - set(staying.tolist()))
            updates = live.push_array(staying, x[cases[staying], time])
            np.testing.assert_allclose(updates.proba, expected[cases[staying], time], atol=1e-4)
        live.close_all()
        clf.streams().push({"another set": 1.0})
    assert clock.programs == 0
    assert live.nbytes == idle_bytes


def test_finished_streams_make_room_for_others(clf, x):
    live = Streams(clf, jetsc.FixedTime(2), follow=False, max_running=1)
    for case, series in enumerate(x):
        live.push({case: series[:2]})
    assert_equal_to_batch(live.close_all(), clf, x, jetsc.FixedTime(2))


@pytest.mark.parametrize(("name", "normalise"), [("ensemble", "global"), ("sinn", "running")])
def test_streams_survive_a_restart(name, normalise, fitted, ragged_toy, tmp_path):
    clf, rule = fitted(name, ragged=True, normalise=normalise), jetsc.Threshold(0.95)
    x = awkward_series(clf, ragged_toy[1])
    clf.save(tmp_path / "model")
    reloaded, live = jetsc.load(tmp_path / "model"), clf.streams(rule)
    for number, (tick, _) in enumerate(random_ticks(x, seed=2)):
        if number % 15 == 0:
            live.save(tmp_path / "state")
            live = reloaded.streams(rule).restore(tmp_path / "state")
        live.push(tick)
    updates = live.close_all()
    assert_equal_to_batch(updates, clf, x, rule)
    final = [updates[case].proba for case in range(len(x))]
    np.testing.assert_allclose(final, clf.predict_proba(x), atol=1e-4)


def test_ids_keep_their_types_and_a_failed_save_keeps_the_last(clf, tmp_path):
    ids = ["7", 7, 2.5, ("plant", np.int64(2)), "pömpe"]
    live = clf.streams()
    live.push(dict.fromkeys(ids, 0.5))
    live.notes["offset"] = 17
    live.save(tmp_path / "state")
    live.push({uuid.UUID(int=1): 0.5})
    with pytest.raises(ValueError, match="cannot save the id"):
        live.save(tmp_path / "state")
    restored = clf.streams().restore(tmp_path / "state")
    assert (list(restored), restored.notes) == (ids, {"offset": 17})
    with pytest.raises(ValueError, match="already open"):
        live.restore(tmp_path / "state")


def test_saved_streams_belong_to_their_model_and_rule(clf, tmp_path):
    clf.streams(jetsc.Threshold(0.9)).save(tmp_path / "state")
    relabelled = dataclasses.replace(clf, classes=clf.classes[::-1])
    for other in (clf.streams(jetsc.Threshold(0.8)), relabelled.streams(jetsc.Threshold(0.9))):
        with pytest.raises(ValueError, match="another model or rule"):
            other.restore(tmp_path / "state")
    assert len(clf.with_rule(jetsc.Threshold(0.9)).streams().restore(tmp_path / "state")) == 0


def test_damaged_or_newer_stream_state_is_refused(clf, tmp_path):
    path, live = tmp_path / "state.npz", clf.streams()
    live.push({"a": 1.0})
    live.save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for damaged in (b"", whole[:-40], whole.replace(arrays["status.proba"].tobytes(), bytes(12))):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            clf.streams().restore(path)
    np.savez(path, **arrays | {"status.seen": np.zeros(2, np.int32)})
    with pytest.raises(ValueError, match="do not fit"):
        clf.streams().restore(path)
    newer = json.dumps(json.loads(arrays["header"].tobytes()) | {"format_version": 99})
    np.savez(path, **arrays | {"header": np.frombuffer(newer.encode(), np.uint8)})
    with pytest.raises(ValueError, match="newer jetsc"):
        clf.streams().restore(path)


def test_streams_are_not_saved_over_another_file(clf, tmp_path):
    (tmp_path / "runs.csv").write_text("1,2,3")
    for path in (tmp_path / "runs.csv", tmp_path):
        with pytest.raises(FileExistsError, match="not saved streams"):
            clf.streams().save(path)
    assert (tmp_path / "runs.csv").read_text() == "1,2,3"
