"""Independent replicas (seeds, folds, candidates) of one program, sharded over devices."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jetsc.training.network import Examples
from jetsc.training.padding import pad_examples, pad_to
from jetsc.training.step import Leg, Program, Round, TrainState, run_round

_AXIS = "replicas"  # If what we place and what `pmap` returns differed, both would compile.
_MOST_VECTORISED = 8
_ROUND, _CPU_ROUND = 10, 100  # Steps. Only an accelerator pays for a round's spare ones.
_QUICK = {"xla_backend_optimization_level": 1}  # LLVM's later passes make a step no faster.


class Replicas:
    """Takes replicas through their legs: `pmap` across `devices`, and `vmap` within each.

    An accelerator runs `count` replicas side by side, if there is room, in rounds of fixed length.
    A CPU takes turns, as `vmap` over weights is slower there, unless told to act `as_accelerator`.
    Every call has the same shape, however many replicas are still active.
    """

    def __init__(
        self,
        program: Program,
        data: Examples,
        count: int,
        devices: Sequence[Any],
        as_accelerator: bool = False,
    ) -> None:
        self._program, self._devices = program, tuple(devices)
        self._fixed = as_accelerator or devices[0].platform != "cpu"
        self._width = min(-(-count // len(devices)), _MOST_VECTORISED) if self._fixed else 1
        self._round_steps = _ROUND if self._fixed else _CPU_ROUND
        self._size = len(devices) * self._width
        self._by_device = _by_device(devices)
        padded = pad_examples(program.network, data)
        self._data = jax.device_put(padded, jax.NamedSharding(self._by_device.mesh, jax.P()))

    def advance(
        self,
        states: Sequence[TrainState],
        courses: Sequence[Sequence[Leg]],
        progress: Callable[[float], object] = lambda _: None,
    ) -> list[TrainState]:
        """Each state after its course of legs. `progress` is told shares that sum to their number.

        States go in and come back as host arrays, and stay on the device in between.
        """
        advanced = []
        for start in range(0, len(states), self._size):
            group = slice(start, start + self._size)
            advanced += self._advance_together(states[group], courses[group], progress)
        return advanced

    def _advance_together(
        self,
        states: Sequence[TrainState],
        courses: Sequence[Sequence[Leg]],
        progress: Callable[[float], object],
    ) -> list[TrainState]:
        spare = self._size - len(states)
        rounds = list(_side_by_side([*courses, *[()] * spare], self._round_steps))
        state, done = self._put([*states, *[states[0]] * spare]), 0
        for plans in rounds:
            program = self._program.validating if plans[0].leg.validates else self._program
            run = _sharded(program, self._devices, self._width, self._fixed)
            earlier, state = state, run(state, self._put(plans), self._data)
            # The device decides when to stop. The host learns of it a round late, and so never
            # leaves the device waiting.
            stale = jax.device_get(earlier.record.stale).ravel()[: len(states)]
            if all(own >= plan.leg.patience for own, plan in zip(stale, plans, strict=False)):
                break
            progress(len(states) / len(rounds))
            done += 1
        result = jax.device_get(state)
        progress(len(states) * (1 - done / len(rounds)))
        return [_pick(result, divmod(n, self._width)) for n in range(len(states))]

    def _put(self, trees: Sequence[Any]) -> Any:
        """The replicas' trees as one (devices, width, ...), on the devices."""

        def stack(*leaves: Any) -> np.ndarray:
            return np.stack(leaves).reshape(-1, self._width, *np.shape(leaves[0]))

        return jax.device_put(jax.tree.map(stack, *trees), self._by_device)


def _side_by_side(courses: Sequence[Sequence[Leg]], size: int) -> Iterator[list[Round]]:
    """Rounds of `size` steps for each course, in step with each other. One that is done idles."""
    for number in range(max(map(len, courses))):
        lead = next(course[number] for course in courses if number < len(course))
        legs = [course[number] if number < len(course) else None for course in courses]
        starts = range(0, max(len(leg.rates) for leg in legs if leg) or 1, size)
        for start in starts:
            yield [
                _round(leg, start, size, is_last=start == starts[-1])
                if leg
                else _round(lead, len(lead.rates), size, is_last=False)
                for leg in legs
            ]


def _round(leg: Leg, start: int, size: int, *, is_last: bool) -> Round:
    pieces = [part[start : start + size] for part in (leg.rows, leg.rates, leg.seeds)]
    rows, rates, seeds = (pad_to(piece, (size, *piece.shape[1:])) for piece in pieces)
    piece = leg._replace(rows=rows, rates=rates, seeds=seeds)
    return Round(piece, np.int32(len(pieces[0])), np.bool_(is_last))


def _pick(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


@functools.lru_cache(maxsize=64)
def _sharded(
    program: Program, devices: tuple[Any, ...], width: int, fixed: bool
) -> Callable[..., TrainState]:
    def on_device(states: TrainState, plans: Round, data: Examples) -> TrainState:
        run = functools.partial(run_round, program, data=data, fixed=fixed)
        if width > 1:
            return jax.vmap(run)(states, plans)
        return _pick(run(_pick(states, 0), _pick(plans, 0)), None)

    def on_lone_cpu(states: TrainState, plans: Round, data: Examples) -> TrainState:
        return _pick(on_device(_pick(states, 0), _pick(plans, 0), data), None)

    if len(devices) == 1 and devices[0].platform == "cpu":  # `pmap` takes no compiler options.
        return jax.jit(on_lone_cpu, out_shardings=_by_device(devices), compiler_options=_QUICK)
    return jax.pmap(on_device, _AXIS, in_axes=(0, 0, None), devices=devices)


def _by_device(devices: Sequence[Any]) -> jax.NamedSharding:
    return jax.NamedSharding(jax.sharding.Mesh(np.array(devices), _AXIS), jax.P(_AXIS))
