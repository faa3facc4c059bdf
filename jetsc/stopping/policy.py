"""What a stopping rule must do, and how one is run. docs/extending.md is the guide.

A *rule* is what the user asks for. Fitted to held-out probabilities it gives a *policy*: a pure
function that hears one series' probabilities a sample at a time, and says when to stop.
"""

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.ops.blocks import scan_in_blocks
from jetsc.series.namespace import namespace
from jetsc.series.scores import Fresh, HeldOut, Scored
from jetsc.series.times import last_true
from jetsc.settings import Settings

_NOTES = ("rule", "summary", "certified")  # Of a policy, and no part of its compiled program.


class UntraceableError(ValueError):
    """A policy's `step` is plain Python or NumPy, where JAX must compile it."""


@dataclass(frozen=True, eq=False)
class Rule(Settings):
    """A way to stop, with whatever it leaves to be fitted. A subclass defines `fit`."""

    def fit(self, held: HeldOut) -> "Policy":
        """The policy for these calibrated held-out probabilities, of which there may be none."""
        raise NotImplementedError(f"{type(self).__name__} must define fit, or be a Policy")

    def certify(self, fresh: Fresh, held: HeldOut) -> "Policy":
        """A policy with a guarantee, from `fresh` series."""
        raise ValueError(f"certify takes a Guarantee or an Alarm, not {self!r}")

    def cost(self, truth: np.ndarray, answers: np.ndarray, earliness: np.ndarray) -> float | None:
        """The mean cost of some decisions, each array (N,), if this rule states one."""
        return None

    def watched_class(self, classes: np.ndarray) -> int | None:
        """The code of the class that this rule raises alarms for, if it does."""
        return None


@dataclass(frozen=True, eq=False)
class Policy(Rule):
    """A rule with nothing left to fit. A subclass defines `step`, and `start` if it has memory.

    Attributes:
        rule: The rule that it was fitted from, if any.
        summary: What it does, in a line.
        certified: Whether it was fitted on fresh series, and not on the held-out ones.
    """

    rule: Rule | None = field(default=None, kw_only=True, repr=False, compare=False)
    summary: str = field(default="", kw_only=True, repr=False, compare=False)
    certified: bool = field(default=False, kw_only=True, repr=False, compare=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_node(cls, _arrays_and_rest, _from_arrays_and_rest)

    def start(self, classes: int) -> Any:
        """The memory of a series that has had no sample: any tree of numbers or arrays."""
        return ()

    def step(self, memory: Any, proba: Any, time: Any) -> tuple[Any, Any, Any]:
        """Hear one series' probabilities (classes,) after `time` samples, the last one observed.

        Returns the new memory, the code of the class to answer, and whether to stop. If the series
        ends first, its last answer is used. Streams, export and `jit` need a pure JAX function;
        elsewhere NumPy works too, more slowly.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def fit(self, held: HeldOut) -> Self:
        return self

    def may_stop(self, fault_codes: Any) -> Any:
        """Whether each of `fault_codes` allows an early answer. By default, none does."""
        return fault_codes == 0

    def over_time(self, proba: Any, observed: Any) -> tuple[Any, Any]:
        """`step`'s answers and stops (n, T), for probabilities (n, T, K) and `observed` (n, T)."""
        xp, (cases, length, classes) = namespace(proba), proba.shape
        times = xp.broadcast_to(xp.arange(1, length + 1, dtype=np.int32)[:, None], (length, cases))
        by_time = proba.swapaxes(0, 1).astype(np.float32), times, observed.T
        if xp is not np:
            memory = start_memories(self, cases, classes)
            answers, stops = lax.scan(functools.partial(_hear, self), memory, by_time)[1]
            return answers.T, stops.T
        try:
            _, outputs = scan_in_blocks(_starter(classes), _hear, self, by_time)
            answers, stops = (output.T for output in outputs)
        except (UntraceableError, TypeError):  # The second is for fields that JAX cannot hold.
            answers, stops = _step_in_python(self, proba, observed)
        check_answers(self, answers[observed], classes)
        return answers, stops

    def replay(self, held: HeldOut) -> tuple[np.ndarray, np.ndarray]:
        """The answers and stopping times, each (N,), that it would give held-out series."""
        answers, times = np.zeros((2, held.cases), int)
        for chunk in held.chunks():
            stop = decide_chunk(self, chunk, held.horizon)
            answers[chunk.rows], times[chunk.rows] = stop.answer, stop.time
        return answers, times

    def describe(self) -> str:
        """One line saying what the policy does."""
        return self.summary or repr(self)

    def __str__(self) -> str:
        return self.describe()

    def noting(self, **notes: Any) -> Self:
        """A copy with another `rule`, `summary` or `certified`."""
        noted = copy.copy(self)
        vars(noted).update(notes)
        return noted


class Stop(NamedTuple):
    """The decision on each of n series; arrays are (n,)."""

    answer: Any  # the class's code
    time: Any  # samples seen
    confidence: Any  # the answer's probability then
    forced: Any  # the series ended, or reached the horizon, before the policy stopped
    doubt: Any  # positive if the series was unfamiliar by then


def check_rule_kind(rule: object) -> None:
    if not isinstance(rule, Rule):
        raise ValueError(f"{rule!r:.80} is not a stopping rule; pass one such as Threshold(0.9)")


def check_answers(policy: Policy, answers: np.ndarray, classes: int) -> None:
    if ((answers < 0) | (answers >= classes)).any():
        raise ValueError(f"{type(policy).__name__}.step must answer a code from 0 to {classes - 1}")


def fit_policy(rule: Rule, held: HeldOut) -> Policy:
    """`rule.fit`, checked, with the result remembering the rule."""
    check_rule_kind(rule)
    held.check()
    policy = rule.fit(held)
    if not isinstance(policy, Policy):
        raise ValueError(f"{type(rule).__name__}.fit must return a Policy, not {policy!r:.60}")
    return policy if policy is rule else policy.noting(rule=rule)


def start_memories(policy: Policy, cases: int, classes: int) -> Any:
    """`Policy.start` for each of `cases` series."""

    def for_each(value: Any) -> Array:
        narrow = {"i": jnp.int32, "f": jnp.float32}.get(jnp.result_type(value).kind)
        return jnp.broadcast_to(jnp.asarray(value, narrow), (cases, *jnp.shape(value)))

    return jax.tree.map(for_each, policy.start(classes))


def step_memories(
    policy: Policy, memory: Any, proba: Array, time: Array, observed: Array
) -> tuple[Any, Array, Array]:
    """`Policy.step` on probabilities (n, K) at `time` (n,); it hears only `observed` ones."""

    def one_series(memory: Any, proba: Array, time: Array, observed: Array) -> Any:
        try:
            new, answer, stop = policy.step(memory, proba, time)
        except (TypeError, IndexError) as error:  # JAX's tracer errors are of these two kinds.
            raise UntraceableError(
                f"JAX cannot compile {type(policy).__name__}.step, as streams, export and jit "
                "need. Use jax.numpy for numpy, jnp.where for `if`, & and | for `and` and `or`, "
                "x.at[i].set(v) for x[i] = v, and no int(), float() or bool(). "
                "A NumPy step runs only in decide, evaluate, expected, replay and evaluate_scores"
            ) from error
        wanted = f"{type(policy).__name__}.step must give memory like start's, a class and a flag"
        chex.assert_trees_all_equal_shapes(
            *jax.tree.map(jnp.asarray, [(new, answer, stop), (memory, 0, 0)]), custom_message=wanted
        )
        if jnp.result_type(answer).kind == "b" != jnp.result_type(stop).kind:
            raise ValueError(f"{wanted}, in that order: its flag seems to come before its class")
        for was, now in zip(jax.tree.leaves(memory), jax.tree.leaves(new), strict=True):
            if not np.can_cast(jnp.result_type(now), was.dtype, "same_kind"):
                raise ValueError(f"{wanted}: it turns {was.dtype} into {jnp.result_type(now)}")
        kept = jax.tree.map(lambda a, b: jnp.where(observed, a, b).astype(b.dtype), new, memory)
        return kept, jnp.asarray(answer, jnp.int32), jnp.logical_and(stop, observed)

    with jax.default_matmul_precision("highest"):
        if len(proba) == 1:  # For export: jax2onnx mistranslates a table's lookup under `vmap`.
            alone = jax.tree.map(lambda a: a[0], (memory, proba, time, observed))
            return jax.tree.map(lambda a: a[None], one_series(*alone))
        return jax.vmap(one_series)(memory, proba, time, observed)


def first_stop(policy: Policy, proba: Any, observed: Any, fault_codes: Any, ends: Any) -> Stop:
    """Decide from probabilities (n, T, K), `observed` and `fault_codes` (n, T), and the last times (n,).

    A policy stops only at an observed sample that its fault_codes allow. If it never does, the decision
    is forced at the end. The arrays may be NumPy's or JAX's.
    """
    xp = namespace(proba)
    answers, stops = policy.over_time(proba, observed)
    stops = stops & observed & policy.may_stop(fault_codes)
    forced = ~stops.any(axis=1)
    at = xp.where(forced, xp.maximum(last_true(observed) - 1, 0), stops.argmax(axis=1))
    series = xp.arange(len(at))
    answer, time = answers[series, at], xp.where(forced, ends, at + 1)
    return Stop(answer, time, proba[series, at, answer], forced, fault_codes[series, at])


def decide_chunk(policy: Policy, chunk: Scored, horizon: int) -> Stop:
    """`first_stop` for scored series."""
    ends = namespace(chunk.proba).minimum(chunk.lengths, horizon)
    return first_stop(policy, chunk.proba, chunk.observed, chunk.fault_codes, ends)


def _hear(policy: Policy, memory: Any, now: Any) -> tuple[Any, Any]:
    memory, answer, stop = step_memories(policy, memory, *now)
    return memory, (answer, stop)


def _step_in_python(
    policy: Policy, proba: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`over_time` as a plain loop, for a `step` that JAX cannot trace."""
    answers, stops = np.zeros(observed.shape, np.int32), np.zeros(observed.shape, bool)
    for case, series in enumerate(proba.astype(np.float32)):
        memory = policy.start(proba.shape[2])
        # A series with no samples still needs an answer.
        for at in np.flatnonzero(observed[case]).tolist() or [0]:
            memory, answers[case, at], stops[case, at] = policy.step(memory, series[at], at + 1)
    return answers, stops


@functools.cache
def _starter(classes: int) -> Callable[[Policy, int], Any]:
    """Always the same function, which is then compiled once."""
    return functools.partial(start_memories, classes=classes)


def _arrays_and_rest(policy: Policy) -> tuple[list[Any], Any]:
    """As a JAX tree, a policy's arrays are traced, and its other values are compiled in."""
    own = {name: value for name, value in vars(policy).items() if name not in _NOTES}
    leaves, structure = jax.tree.flatten(own)
    arrays = [leaf if isinstance(leaf, np.ndarray | Array) else None for leaf in leaves]
    rest = tuple(
        leaf if array is None else None for leaf, array in zip(leaves, arrays, strict=True)
    )
    return arrays, (type(policy), structure, rest)


def _from_arrays_and_rest(static: Any, arrays: Iterable[Any]) -> Policy:
    kind, structure, rest = static
    leaves = [array if leaf is None else leaf for leaf, array in zip(rest, arrays, strict=True)]
    policy = object.__new__(kind)
    vars(policy).update(jax.tree.unflatten(structure, leaves))
    return policy
