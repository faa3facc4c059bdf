"""Checks that a custom model or stopping rule keeps jetsc's contracts.

Call these from your tests. Each raises AssertionError with the cause of a failure. They train on
small generated series, so give a model small settings.
"""

from tempfile import TemporaryDirectory
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jetsc.classifier import Classifier
from jetsc.evaluation import evaluate
from jetsc.fitting import fit
from jetsc.loading import load
from jetsc.models import CausalRocket
from jetsc.series.arrays import Dataset, series_lengths
from jetsc.stopping.policy import Policy, Rule, UntraceableError
from jetsc.training.model import Model
from jetsc.training.network import Variables, prefix_logits

TOLERANCE = 1e-4
LENGTH = 40

_MISSING_FRACTION = 0.05


def toy_series(cases: int, seed: int, ragged: bool = True) -> Dataset:
    """Generate an easy set of three classes, which are identical until the eighth sample.

    Args:
        cases: The number of series.
        seed: The seed of the noise.
        ragged: Whether to add a second channel of pure noise, missing values and unequal lengths.

    Returns:
        Series `x` of shape (cases, 2, 40) if `ragged`, or else (cases, 40), with the labels "rise",
            "wave" and "fall" in turn.
    """
    rng = np.random.default_rng(seed)
    codes, time = np.arange(cases) % 3, np.arange(LENGTH)
    shapes = np.stack([np.ones(LENGTH), np.sin(time / 2), -np.ones(LENGTH)]) * (time >= 7)
    x = 2 * shapes[codes] + rng.normal(0, 0.4, (cases, LENGTH))
    if ragged:
        x = np.stack([x, 100 + 5 * rng.normal(size=x.shape)], axis=1)
        x[rng.random(x.shape) < _MISSING_FRACTION] = np.nan
        for series in x[1:]:
            series[:, rng.integers(LENGTH // 2, LENGTH + 1) :] = np.nan
            series[:, rng.integers(LENGTH)] = np.nan
        x[0, :, -1] = 2, 100  # One series always has the full length.
    return Dataset(x, np.array(["rise", "wave", "fall"])[codes])


def check_model(model: Model) -> None:
    """Fit a model to toy series, and run `check_classifier` on the result.

    Args:
        model: The model's settings.

    Raises:
        AssertionError: If the model cannot be fitted, or fails a check.
    """
    train = toy_series(45, seed=0)
    try:
        clf = fit(model, train.x, train.y)
    except ValueError as error:
        raise AssertionError(str(error)) from error
    check_classifier(clf, toy_series(6, seed=1).x)


def check_classifier(clf: Classifier, x: Float[np.ndarray, "cases channels time"]) -> None:
    """Check that a classifier is causal, and that every way of running it agrees.

    A prefix's probabilities must not depend on later samples or on other series. They must be the
    same in batches, in streams, under `jit` and `vmap`, and after saving and loading. Their
    gradient must be finite.

    Args:
        clf: The fitted classifier.
        x: (cases, channels, time) a few series, padded to the classifier's horizon.

    Raises:
        AssertionError: If a check fails.
    """
    _check_prefixes(clf, x)
    _check_network(clf, x)
    _check_function(clf, x)
    _check_streams(clf, x)
    _check_saving(clf, x)


def check_rule(rule: Rule) -> None:
    """Check that a stopping rule makes the same decisions however it is run.

    The rule must fit to any number of held-out series, including none. It must then agree with
    itself in batches, in streams, under `jit`, in `Policy.replay`, and after saving and loading.

    Args:
        rule: The stopping rule or policy.

    Raises:
        AssertionError: If a check fails.
    """
    train, test = toy_series(45, seed=0), toy_series(12, seed=1)
    clf = fit(CausalRocket(features=1500), train.x, train.y).with_rule(rule)
    for cases in (0, 1, 2):
        rule.fit(clf.held_out.take(slice(cases)))
    replays = clf.policy.replay(clf.held_out), Policy.replay(clf.policy, clf.held_out)
    _assert_equal(*replays, "replay differs from stepping")
    try:
        _check_streams(clf, test.x)
    except UntraceableError as error:
        raise AssertionError(str(error)) from error
    _check_saving(clf, test.x)
    stepper = clf.as_stepper()
    _, status = jax.lax.scan(stepper.step, stepper.start(len(test.x)), test.x.transpose(2, 0, 1))
    _assert_equal(
        clf.classes[status.answer[-1]], clf.decide(test.x).label, "as_stepper differs from decide"
    )
    result, decisions = evaluate(clf, test.x, test.y), clf.decide(test.x)
    _assert_equal(result.decision_times, decisions.time, "evaluate differs from decide")
    _assert_equal(
        jax.jit(clf.as_decider())(test.x).time, decisions.time, "as_decider differs from decide"
    )


def _check_prefixes(clf: Classifier, x: np.ndarray) -> None:
    proba = clf.prefix_proba(x)
    _assert_close(proba.sum(axis=-1), 1, "the probabilities do not sum to 1")
    for seen in range(1, x.shape[-1]):
        changed = np.where(np.arange(x.shape[-1]) < seen, x, 1e6)
        _assert_close(clf.prefix_proba(changed)[:, :seen], proba[:, :seen], "it reads the future")
        alone = clf.predict_proba(np.where(np.arange(x.shape[-1]) < seen, x, np.nan))
        _assert_close(alone, proba[:, seen - 1], "a prefix's answer depends on the series' length")
    with_others = clf.prefix_proba(np.concatenate([1000 * x, x]))[len(x) :]
    _assert_close(with_others, proba, "an answer depends on the other series in the batch")


def _check_network(clf: Classifier, x: np.ndarray) -> None:
    """Compare the network's single pass over all prefixes with `truncated` at each length."""

    @jax.jit
    def both(variables: Variables, scaled: jax.Array) -> list[jax.Array]:
        def plain(seen: jax.Array) -> Any:
            series, lengths = scaled.transpose(2, 0, 1), jnp.full(len(x), seen)
            return clf.network.apply(variables, series, lengths, method="truncated")

        with jax.default_matmul_precision("highest"):
            slow = jax.vmap(plain, out_axes=1)(jnp.arange(1, x.shape[-1] + 1))
        return [
            jax.nn.softmax(logits)
            for logits in (slow, prefix_logits(clf.network, variables, scaled))
        ]

    slow, fast = both(clf.variables, clf.scaled(x))
    _assert_close(fast, slow, "truncated differs from __call__")


def _check_function(clf: Classifier, x: np.ndarray) -> None:
    function, x32 = clf.as_function(), x.astype(np.float32)

    def one_series(series: jax.Array) -> tuple[jax.Array, jax.Array]:
        (proba,) = function(series[None])
        return jnp.log(proba[:, 0] + TOLERANCE).sum(), proba

    gradient, proba = jax.jit(jax.vmap(jax.grad(one_series, has_aux=True)))(x32)
    _assert_close(proba, clf.prefix_proba(x32), "as_function differs from prefix_proba")
    _assert_equal(np.isfinite(gradient), True, "its gradient is not finite")


def _check_streams(clf: Classifier, x: np.ndarray) -> None:
    proba, decisions, live = clf.prefix_proba(x), clf.decide(x), clf.streams()
    for time in range(series_lengths(x).max()):
        updates = live.push_array(range(len(x)), x[..., time])
        _assert_close(updates.proba, proba[:, time], "step differs from __call__")
    ended = list(live.close_all().values())
    for name in ("label", "time", "forced"):
        found = [getattr(update, name) for update in ended]
        _assert_equal(
            found, getattr(decisions, name), f"a stream's {name} differs from the batch's"
        )


def _check_saving(clf: Classifier, x: np.ndarray) -> None:
    with TemporaryDirectory() as folder:
        try:
            clf.save(folder)
        except ValueError as error:
            raise AssertionError(str(error)) from error
        loaded = load(folder)
    _assert_equal(loaded.prefix_proba(x), clf.prefix_proba(x), "loading changes the probabilities")
    for after, before in zip(loaded.decide(x), clf.decide(x), strict=True):
        _assert_equal(after, before, "loading changes the decisions")


def _assert_close(actual: Any, wanted: Any, message: str) -> None:
    np.testing.assert_allclose(actual, wanted, 0, TOLERANCE, equal_nan=False, err_msg=message)


def _assert_equal(actual: Any, wanted: Any, message: str) -> None:
    np.testing.assert_array_equal(actual, wanted, err_msg=message)
