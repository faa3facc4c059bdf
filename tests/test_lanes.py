"""Replicas in lanes: the schedule, and that training side by side changes no result."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jetsc.compilation import compile_clock
from jetsc.series.splits import validation_split
from jetsc.training import Examples, Lanes, Run, Shape, step
from jetsc.training.padding import pad_to
from jetsc.training.schedule import Schedule, lanes_wanted


@dataclass(eq=False)
class Counted:
    steps: int
    taken: int = 0


@pytest.mark.parametrize("seed", range(5))
def test_a_free_lane_takes_the_longest_replica_that_waits(seed):
    rng = np.random.default_rng(seed)
    work, schedule = [Counted(steps) for steps in rng.integers(1, 90, 20)], Schedule(3, 10)
    for one in work:
        schedule.add(one)
    started, finished = [], []
    while len(finished) < len(work):
        started += [one for _, one in schedule.fill()]
        assert all(schedule.lanes) or len(started) == len(work)
        finished += [one for _, one in schedule.advance()]
    assert started == sorted(work, key=lambda one: -one.steps)
    assert all(one.taken == one.steps for one in finished)


def test_a_program_wants_the_lanes_that_keep_pace_with_its_longest_fit():
    long, short = [[("a", 50)], [("a", 50), ("a", 25)]], [[("a", 10), ("b", 5), ("b", 4)]]
    assert lanes_wanted([long, *[short] * 8]) == {"a": 3, "b": 15}


def replica(model, steps, length=40, seed=0):
    """A replica with a random data set, whose size depends on the length."""
    rng, rows = np.random.default_rng(seed), np.arange(length // 2, dtype=np.int32)
    x = rng.normal(size=(len(rows), 1, length)).astype(np.float32)
    data = Examples(x, rng.integers(1, length + 1, len(rows)), rows % 3, rows)
    run = Run(model, Shape(1, length, 3), data, validation_split(data.codes, 0), seed)
    return run.replica(np.full(steps, model.learning_rate / 10, np.float32))


@pytest.fixture(scope="module")
def replicas(small):
    sizes = [(23, 40), (7, 64), (61, 33), (10, 50), (1, 40)]
    models = [replace(small["sinn"], rho=rho) for rho in (1.0, 0.3, None, 1.0, 2.0)]
    return [replica(model, *sizes[seed], seed) for seed, model in enumerate(models)]


@pytest.fixture(scope="module")
def alone(replicas):
    """The parameters after a plain loop over each replica's steps."""
    program, found = replicas[0].program, []
    take_step = jax.jit(step.train_step, static_argnums=0)
    for one in replicas:
        state = one.state
        for rows, rate, seed in zip(one.rows, one.rates, one.seeds, strict=True):
            x, lengths, codes, _ = one.data.take(rows)
            batch = step.Batch(pad_to(x, (len(x), 1, 64)), lengths, codes)
            weights = take_step(program, state, batch, rate, jax.random.key(seed))
            state = state._replace(weights=weights)
        found.append(state.weights.params)
    return found


def three_lanes(replicas):
    return Lanes(jax.devices()[:1], {replicas[0].program: 3}, as_accelerator=True)


def assert_same(states, wanted):
    for state, params in zip(states, wanted, strict=True):
        assert_allclose(state.weights.params, params, atol=2e-4)


def test_unlike_sets_share_lanes_and_train_as_they_do_alone(replicas, alone):
    assert three_lanes(replicas).layout(replicas[0].program).width == 3
    for lanes in (Lanes(jax.devices()[:1]), three_lanes(replicas)):
        done = []
        assert_same(lanes.train(replicas, done.append), alone)
        assert sum(done) == sum(len(one.rates) for one in replicas)


def test_a_replica_that_diverges_takes_no_other_with_it(replicas, alone):
    diverging = replicas[2]._replace(rates=np.full(61, np.nan, np.float32))
    diverged, *others = three_lanes(replicas).train([diverging, *replicas])
    assert np.isnan(diverged.weights.params).all()
    assert_same(others, alone)


@pytest.mark.parametrize("first_fails", [False, True])
def test_threads_join_each_others_rounds_and_survive_a_failure(replicas, alone, first_fails):
    lanes, has_begun, runners = three_lanes(replicas), threading.Event(), set()

    def hold_until_joined(_):
        has_begun.set()
        schedule = lanes._trainers[replicas[0].program]._schedule
        while not (schedule.lanes[1] or schedule._waiting or runners):
            threading.Event().wait(0.001)
        if first_fails and runners:
            raise KeyboardInterrupt

    with ThreadPoolExecutor(1, "first") as pool:
        first = pool.submit(lanes.train, replicas[2:3], hold_until_joined)
        assert has_begun.wait(60)
        second = lanes.train(replicas[:2], lambda _: runners.add(threading.current_thread().name))
    assert_same(second, alone[:2])
    assert any(name.startswith("first") for name in runners)
    if first_fails:
        assert isinstance(first.exception(), KeyboardInterrupt)
    else:
        assert_same(first.result(), alone[2:3])


def test_a_fault_in_another_threads_replica_is_raised_in_that_thread(replicas, alone):
    lanes, has_begun, has_failed = three_lanes(replicas), threading.Event(), threading.Event()

    def hold_until_joined(_):
        has_begun.set()
        schedule = lanes._trainers[replicas[0].program]._schedule
        while not (schedule.lanes[1] or schedule._waiting or has_failed.is_set()):
            threading.Event().wait(0.001)

    def fail(_):
        has_failed.set()
        raise MemoryError

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(lanes.train, replicas[2:3], hold_until_joined)
        assert has_begun.wait(60)
        with pytest.raises(MemoryError):
            lanes.train(replicas[:1], fail)
    assert_same(first.result(), alone[2:3])


def test_closed_lanes_train_no_further(replicas):
    lanes, steps = Lanes(jax.devices()), []

    def close(taken):
        steps.append(taken)
        lanes.close()

    with pytest.raises(CancelledError):
        lanes.train(replicas, close)
    assert len(steps) == 1


def test_an_error_cancels_the_items_that_wait_for_a_device():
    begun = []

    def fail_first(item):
        begun.append(item)
        time.sleep(0.05 * bool(item))
        return 1 / item

    with pytest.raises(ZeroDivisionError):
        Lanes(jax.devices()[:1] * 2).each(fail_first, range(200))
    assert len(begun) < 200


def test_weights_cross_to_the_host_once_however_many_rounds(replicas, monkeypatch):
    fetched, fetch = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda x: fetched.append(x) or fetch(x))
    three_lanes(replicas).train(replicas)
    assert len(fetched) == 1


def test_lanes_compile_nothing_for_another_number_of_replicas(replicas):
    lanes = three_lanes(replicas)
    lanes.train(replicas)
    with compile_clock() as clock:
        lanes.train(replicas[:1])
        lanes.train(replicas * 2)
    assert clock.programs == 0


def test_a_convnet_trains_alike_in_an_accelerators_forms(small, monkeypatch):
    model = replace(small["convnet"], batch=4)
    pair = [replica(model, steps, 30, steps) for steps in (2, 3)]
    wanted = Lanes(jax.devices()[:1]).train(pair)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, **forms: forms["default"](*x))
    found = Lanes(jax.devices()[:1], as_accelerator=True).train(pair)
    for before, a, b in zip(pair, found, wanted, strict=True):
        moved = np.linalg.norm(b.weights.params - before.state.weights.params)
        assert np.linalg.norm(a.weights.params - b.weights.params) < 0.01 * moved


FOUR_DEVICES = """
import jax, numpy as np, jetsc
from conftest import SMALL, make_toy
from jetsc.training import Lanes, Shape
assert jax.local_device_count() == 4
x, y = make_toy(30, 0).x, make_toy(30, 0).y
two_by_two = Lanes(jax.devices()[2:], {SMALL["sinn"].program(Shape(1, 40, 3)): 4}, True)
for name, devices in (("sinn", None), ("sinn", two_by_two), ("rocket", jax.devices()[:2])):
    sharded = jetsc.fit_seeds(SMALL[name], x, y, range(5), devices=devices)
    for seed in (2, 4):
        alone = jetsc.fit(SMALL[name], x, y, seed=seed, devices=jax.devices()[:1])
        np.testing.assert_allclose(sharded[seed].prefix_proba(x), alone.prefix_proba(x), atol=1e-4)
    assert not np.allclose(sharded[0].prefix_proba(x), sharded[1].prefix_proba(x), atol=1e-3)
"""


def test_five_seeds_on_four_devices_equal_one_device():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", FOUR_DEVICES]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
