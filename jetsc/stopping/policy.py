"""The interface of stopping rules, and the code that runs them over a batch of series.

A `Rule` is what the user specifies. Fitted to held-out probabilities, it gives a `Policy`: a pure
function that receives one series' probabilities a sample at a time, and says when to stop.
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
from jaxtyping import Bool, Float, Int, PyTree, Shaped

from jetsc.ops.blocks import scan_in_blocks
from jetsc.series.namespace import AnyArray, namespace
from jetsc.series.scores import Fresh, HeldOut, Scored
from jetsc.series.times import last_true
from jetsc.settings import Settings

# The fields of a policy that do not affect its decisions, and are left out of its pytree.
_METADATA = ("rule", "summary", "certified")


class UntraceableError(ValueError):
    """JAX had to compile a policy's `step`, but it is written in plain Python or NumPy."""


@dataclass(frozen=True, eq=False)
class Rule(Settings):
    """The base class of stopping rules (triggers), which say when a series is ready for an answer.

    A rule holds only its settings. Its `fit` receives a classifier's calibrated probabilities on
    held-out series, and returns the `Policy` that makes the decisions. So any rule works with any
    model, and changing the rule needs no retraining.

    To write one, subclass `Rule` as a frozen dataclass and define `fit`. If there is nothing to
    fit, subclass `Policy` instead. To take the usual cost settings, subclass `CostRule`.
    `jetsc.testing.check_rule` tests the result.

    Examples:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class AboveEveryError(jetsc.Rule):
        ...     '''Stop at a confidence that no held-out error reached.'''
        ...
        ...     def fit(self, held):
        ...         wrong = held.scores.argmax(axis=-1) != held.codes[:, None]
        ...         highest = held.scores.max(axis=-1)[wrong].max(initial=0.5)
        ...         return jetsc.Threshold(min(highest + 0.01, 1)).fit(held)
        >>> proba = [[[0.3, 0.7], [0.9, 0.1]], [[0.2, 0.8], [0.1, 0.9]]]
        >>> print(AboveEveryError().fit(jetsc.HeldOut.from_proba(proba, y=[0, 1])))
        stop at confidence 0.71
    """

    def fit(self, held: HeldOut) -> "Policy":
        """Fit the rule to a classifier's held-out probabilities.

        Args:
            held: Calibrated probabilities `(cases, times, classes)`, with the true classes. There
                may be no cases: `jetsc.fit` tries each rule on an empty set before it trains.

        Returns:
            The policy to decide with.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fit, or be a Policy")

    def certify(self, fresh: Fresh, held: HeldOut) -> "Policy":
        """Fit a policy with a statistical guarantee. `Guarantee` and `Alarm` define this.

        Args:
            fresh: Probabilities on labelled series that no fitting step has seen.
            held: The held-out probabilities, as in `fit`.

        Returns:
            The policy that `Classifier.certify` gives to the user.
        """
        raise ValueError(f"certify takes a Guarantee or an Alarm, not {self!r}")

    def cost(
        self,
        truth: Int[np.ndarray, " cases"],
        answers: Int[np.ndarray, " cases"],
        earliness: Float[np.ndarray, " cases"],
    ) -> float | None:
        """Measure decisions by the cost that this rule minimises.

        Args:
            truth: `(cases,)` the true classes, as indices.
            answers: `(cases,)` the classes that were answered.
            earliness: `(cases,)` the fraction of each series that was seen.

        Returns:
            The mean cost, or None if the rule defines no cost.
        """
        return None

    def watched_class(self, classes: Shaped[np.ndarray, " classes"]) -> int | None:
        """Return the index in `classes` of the label that this rule raises alarms for, or None."""
        return None


@dataclass(frozen=True, eq=False)
class Policy(Rule):
    """A stopping rule with nothing left to fit: a state machine over one series' probabilities.

    `Rule.fit` returns a policy, and a policy can be passed wherever a rule is expected. To write
    one, subclass `Policy` as a frozen dataclass and define `step`. Also define `start` if it keeps
    state (its memory) between samples. jetsc runs the same `step` on batches and on streams.

    A policy is a JAX pytree. Its array fields are traced, so new values need no recompilation. Its
    other fields are compile-time constants.

    Attributes:
        rule: The rule that it was fitted from, if any.
        summary: A one-line description of what it does.
        certified: Whether it came from `Classifier.certify`, and so was fitted on unseen series.

    Examples:
        >>> from dataclasses import dataclass
        >>> import jax.numpy as jnp
        >>> @dataclass(frozen=True)
        ... class ConfidentRun(jetsc.Policy):
        ...     '''Stop after `length` confident samples in a row.'''
        ...
        ...     length: int = 2
        ...
        ...     def start(self, classes):
        ...         return 0
        ...
        ...     def step(self, memory, proba, time):
        ...         run = jnp.where(proba.max() > 0.8, memory + 1, 0)
        ...         return run, proba.argmax(), run >= self.length
        >>> proba = [[[0.5, 0.5], [0.1, 0.9], [0.1, 0.9], [0.0, 1.0]]]
        >>> held = jetsc.HeldOut.from_proba(proba, y=[1], classes=[0, 1])
        >>> answers, times = ConfidentRun().replay(held)
        >>> answers.tolist(), times.tolist()
        ([1], [3])
    """

    rule: Rule | None = field(default=None, kw_only=True, repr=False, compare=False)
    summary: str = field(default="", kw_only=True, repr=False, compare=False)
    certified: bool = field(default=False, kw_only=True, repr=False, compare=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_node(cls, _flatten, _unflatten)

    def start(self, classes: int) -> PyTree:
        """Return the memory of a series before its first sample.

        Args:
            classes: The number of classes.

        Returns:
            Any pytree of numbers or arrays. The default is empty.
        """
        return ()

    def step(
        self, memory: PyTree, proba: Float[AnyArray, " classes"], time: Int[AnyArray, ""] | int
    ) -> tuple[PyTree, Int[AnyArray, ""] | int, Bool[AnyArray, ""] | bool]:
        """Process one observed sample of one series. Missing samples are skipped.

        Streams, export and `jax.jit` need this to be a pure JAX function. Elsewhere it may also be
        written with NumPy and `if`, and is then run in a slower Python loop.

        Args:
            memory: What `start` or the previous step returned.
            proba: `(classes,)` the calibrated probabilities after this sample.
            time: The number of samples so far, from 1, including any missing ones.

        Returns:
            memory: The new memory, with the same structure, shapes and dtypes.
            answer: The index of the class to answer. It is needed even when not stopping, since the
                last answer is used if the series ends first.
            stop: Whether to stop now.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def fit(self, held: HeldOut) -> Self:
        """Return the policy itself, since there is nothing to fit."""
        return self

    def may_stop(self, fault_codes: Int[AnyArray, "*batch"]) -> Bool[AnyArray, "*batch"]:
        """Say whether a stop is allowed, given the sensor health check of the series.

        Args:
            fault_codes: An array of any shape. A code is 0 for a normal series, negative while a
                fault is suspected, and positive once the series is unfamiliar.

        Returns:
            A mask of the same shape. By default only a normal series may stop early.
        """
        return fault_codes == 0

    def over_time(
        self, proba: Float[AnyArray, "cases time classes"], observed: Bool[AnyArray, "cases time"]
    ) -> tuple[Int[AnyArray, "cases time"], Bool[AnyArray, "cases time"]]:
        """Run `step` over every sample of a batch. A subclass may override it with a faster form.

        Args:
            proba: `(cases, time, classes)` the probabilities after each sample.
            observed: `(cases, time)` False where a sample is missing.

        Returns:
            answers: `(cases, time)` the answer after each sample.
            stops: `(cases, time)` whether the policy would stop there.
        """
        xp, (cases, length, classes) = namespace(proba), proba.shape
        times = xp.broadcast_to(xp.arange(1, length + 1, dtype=np.int32)[:, None], (length, cases))
        by_time = proba.swapaxes(0, 1).astype(np.float32), times, observed.T
        if xp is not np:
            memory = start_memories(self, cases, classes)
            answers, stops = lax.scan(functools.partial(_scan_step, self), memory, by_time)[1]
            return answers.T, stops.T
        try:
            _, outputs = scan_in_blocks(_start_function(classes), _scan_step, self, by_time)
            answers, stops = (output.T for output in outputs)
        except (UntraceableError, TypeError):  # A TypeError comes from a field that JAX rejects.
            answers, stops = _step_in_python(self, proba, observed)
        check_answers(self, answers[observed], classes)
        return answers, stops

    def replay(self, held: HeldOut) -> tuple[Int[np.ndarray, " cases"], Int[np.ndarray, " cases"]]:
        """Decide held-out series from their stored probabilities, as when comparing candidates.

        Args:
            held: The probabilities to run the policy on.

        Returns:
            answers: `(cases,)` the index of the class answered for each series.
            times: `(cases,)` the number of samples seen before each answer.
        """
        answers, times = np.zeros((2, held.cases), int)
        for chunk in held.chunks():
            stop = decide_chunk(self, chunk, held.horizon)
            answers[chunk.rows], times[chunk.rows] = stop.answer, stop.time
        return answers, times

    def describe(self) -> str:
        """Return one line that says what the policy does."""
        return self.summary or repr(self)

    def __str__(self) -> str:
        return self.describe()

    def noting(self, **notes: Any) -> Self:
        """Return a copy with new values of `rule`, `summary` or `certified`."""
        noted = copy.copy(self)
        vars(noted).update(notes)
        return noted


class Stop(NamedTuple):
    """A policy's decision on each series of a batch, as `Classifier.as_decider` returns it.

    Attributes:
        answer: `(cases,)` the index of the class answered.
        time: `(cases,)` the number of samples seen.
        confidence: `(cases,)` the answer's probability at that time.
        forced: `(cases,)` whether the series ended, or reached the horizon, before a stop.
        doubt: `(cases,)` the fault code at that time. It is positive if the series was unfamiliar.
    """

    answer: Int[AnyArray, " cases"]
    time: Int[AnyArray, " cases"]
    confidence: Float[AnyArray, " cases"]
    forced: Bool[AnyArray, " cases"]
    doubt: Int[AnyArray, " cases"]


def check_rule_kind(rule: object) -> None:
    """Raise `ValueError` unless `rule` is an instance of `Rule`."""
    if not isinstance(rule, Rule):
        raise ValueError(f"{rule!r:.80} is not a stopping rule; pass one such as Threshold(0.9)")


def check_answers(policy: Policy, answers: np.ndarray, classes: int) -> None:
    """Raise `ValueError` if any of a policy's `answers` is not the index of a class."""
    if ((answers < 0) | (answers >= classes)).any():
        raise ValueError(f"{type(policy).__name__}.step must answer a code from 0 to {classes - 1}")


def fit_policy(rule: Rule, held: HeldOut) -> Policy:
    """Call `rule.fit`, checking its input and its result.

    Args:
        rule: The rule to fit.
        held: Calibrated held-out probabilities.

    Returns:
        The fitted policy, with its `rule` field set so that it can be refitted on other series.
    """
    check_rule_kind(rule)
    held.check()
    policy = rule.fit(held)
    if not isinstance(policy, Policy):
        raise ValueError(f"{type(rule).__name__}.fit must return a Policy, not {policy!r:.60}")
    return policy if policy is rule else policy.noting(rule=rule)


def start_memories(policy: Policy, cases: int, classes: int) -> PyTree:
    """Repeat `Policy.start` along a leading axis of `cases` series, with 32-bit numbers."""

    def for_each(value: Any) -> Array:
        narrow = {"i": jnp.int32, "f": jnp.float32}.get(jnp.result_type(value).kind)
        return jnp.broadcast_to(jnp.asarray(value, narrow), (cases, *jnp.shape(value)))

    return jax.tree.map(for_each, policy.start(classes))


def step_memories(
    policy: Policy,
    memory: PyTree,
    proba: Float[AnyArray, "cases classes"],
    time: Int[AnyArray, " cases"],
    observed: Bool[AnyArray, " cases"],
) -> tuple[PyTree, Int[Array, " cases"], Bool[Array, " cases"]]:
    """Apply `Policy.step` to each series of a batch, and check what it returns.

    A series whose sample is not `observed` keeps its memory, and does not stop.
    """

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
        for before, after in zip(jax.tree.leaves(memory), jax.tree.leaves(new), strict=True):
            if not np.can_cast(jnp.result_type(after), before.dtype, "same_kind"):
                raise ValueError(f"{wanted}: it turns {before.dtype} into {jnp.result_type(after)}")
        kept = jax.tree.map(lambda a, b: jnp.where(observed, a, b).astype(b.dtype), new, memory)
        return kept, jnp.asarray(answer, jnp.int32), jnp.logical_and(stop, observed)

    with jax.default_matmul_precision("highest"):
        # An exported model has one series, and jax2onnx mistranslates table lookups under `vmap`.
        if len(proba) == 1:
            alone = jax.tree.map(lambda a: a[0], (memory, proba, time, observed))
            return jax.tree.map(lambda a: a[None], one_series(*alone))
        return jax.vmap(one_series)(memory, proba, time, observed)


def first_stop(
    policy: Policy,
    proba: Float[AnyArray, "cases time classes"],
    observed: Bool[AnyArray, "cases time"],
    fault_codes: Int[AnyArray, "cases time"],
    ends: Int[AnyArray, " cases"],
) -> Stop:
    """Decide each series at the first observed sample at which the policy stops and may stop.

    Args:
        policy: The policy to run.
        proba: `(cases, time, classes)` the probabilities after each sample, in NumPy or JAX.
        observed: `(cases, time)` False where a sample is missing.
        fault_codes: `(cases, time)` the codes that `Policy.may_stop` is asked about.
        ends: `(cases,)` the time at which each decision is forced if the policy never stops.

    Returns:
        The decisions. A forced one has the answer of the last observed sample.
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
    """Apply `first_stop` to a `chunk` of series, forcing each at its end or at the `horizon`."""
    ends = namespace(chunk.proba).minimum(chunk.lengths, horizon)
    return first_stop(policy, chunk.proba, chunk.observed, chunk.fault_codes, ends)


def _scan_step(policy: Policy, memory: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
    memory, answer, stop = step_memories(policy, memory, *inputs)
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
def _start_function(classes: int) -> Callable[[Policy, int], Any]:
    """Cached, because JAX reuses a compiled program only for the same function object."""
    return functools.partial(start_memories, classes=classes)


def _flatten(policy: Policy) -> tuple[list[Any], Any]:
    """Split a policy into the arrays that JAX traces and the other values, which are static."""
    fields = {name: value for name, value in vars(policy).items() if name not in _METADATA}
    leaves, structure = jax.tree.flatten(fields)
    arrays = [leaf if isinstance(leaf, np.ndarray | Array) else None for leaf in leaves]
    others = tuple(
        leaf if array is None else None for leaf, array in zip(leaves, arrays, strict=True)
    )
    return arrays, (type(policy), structure, others)


def _unflatten(static: Any, arrays: Iterable[Any]) -> Policy:
    kind, structure, others = static
    leaves = [array if leaf is None else leaf for leaf, array in zip(others, arrays, strict=True)]
    policy = object.__new__(kind)
    vars(policy).update(jax.tree.unflatten(structure, leaves))
    return policy
