"""The contract suite, for anyone's model or rule. Each check raises AssertionError with the cause.

Call these from your own tests. They fit to small generated series, so give them small settings.
"""

from tempfile import TemporaryDirectory
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jetsc.classifier import Classifier
from jetsc.evaluation import evaluate
from jetsc.fitting import fit
from jetsc.loading import load
from jetsc.models import CausalRocket
from jetsc.series.arrays import Dataset, series_lengths
from jetsc.stopping.policy import Policy, Rule, UntraceableError
from jetsc.training.model import Model
from jetsc.training.network import prefix_logits

TOLERANCE = 1e-4
LENGTH = 40

_GAP_SHARE = 0.05


def toy_series(cases: int, seed: int, ragged: bool = True) -> Dataset:
    """Three classes that part at the eighth sample; if `ragged`, two channels with gaps."""
    rng = np.random.default_rng(seed)
    codes, time = np.arange(cases) % 3, np.arange(LENGTH)
    shapes = np.stack([np.ones(LENGTH), np.sin(time / 2), -np.ones(LENGTH)]) * (time >= 7)
    x = 2 * shapes[codes] + rng.normal(0, 0.4, (cases, LENGTH))
    if ragged:
        x = np.stack([x, 100 + 5 * rng.normal(size=x.shape)], axis=1)
        x[rng.random(x.shape) < _GAP_SHARE] = np.nan
        for series in x[1:]:
            series[:, rng.integers(LENGTH // 2, LENGTH + 1) :] = np.nan
            series[:, rng.integers(LENGTH)] = np.nan
        x[0, :, -1] = 2, 100
    return Dataset(x, np.array(["rise", "wave", "fall"])[codes])


def check_model(model: Model) -> None:
    """Fit `model`, and put the result through `check_classifier`."""
    train = toy_series(45, seed=0)
    try:
        clf = fit(model, train.x, train.y)
    except ValueError as error:
        raise AssertionError(str(error)) from error
    check_classifier(clf, toy_series(6, seed=1).x)


def check_classifier(clf: Classifier, x: np.ndarray) -> None:
    """Every way to score a few series `x` (cases, channels, horizon) must give one answer."""
    _check_prefixes(clf, x)
    _check_network(clf, x)
    _check_function(clf, x)
    _check_streams(clf, x)
    _check_saving(clf, x)


def check_rule(rule: Rule) -> None:
    """A rule must fit to any number of series, and stop alike in batches, streams and replays."""
    train, test = toy_series(45, seed=0), toy_series(12, seed=1)
    clf = fit(CausalRocket(features=1500), train.x, train.y).with_rule(rule)
    for cases in (0, 1, 2):
        rule.fit(clf.evidence.take(slice(cases)))
    replays = clf.policy.replay(clf.evidence), Policy.replay(clf.policy, clf.evidence)
    _same(*replays, "replay differs from stepping")
    try:
        _check_streams(clf, test.x)
    except UntraceableError as error:
        raise AssertionError(str(error)) from error
    _check_saving(clf, test.x)
    stepper = clf.as_stepper()
    _, status = jax.lax.scan(stepper.step, stepper.start(len(test.x)), test.x.transpose(2, 0, 1))
    _same(
        clf.classes[status.answer[-1]], clf.decide(test.x).label, "as_stepper differs from decide"
    )
    result, decisions = evaluate(clf, test.x, test.y), clf.decide(test.x)
    _same(result.decision_times, decisions.time, "evaluate differs from decide")
    _same(jax.jit(clf.as_decider())(test.x).time, decisions.time, "as_decider differs from decide")


def _check_prefixes(clf: Classifier, x: np.ndarray) -> None:
    proba = clf.prefix_proba(x)
    _close(proba.sum(axis=-1), 1, "the probabilities do not sum to 1")
    for seen in range(1, x.shape[-1]):
        changed = np.where(np.arange(x.shape[-1]) < seen, x, 1e6)
        _close(clf.prefix_proba(changed)[:, :seen], proba[:, :seen], "it reads the future")
        alone = clf.predict_proba(np.where(np.arange(x.shape[-1]) < seen, x, np.nan))
        _close(alone, proba[:, seen - 1], "a prefix's answer depends on the series' length")
    crowded = clf.prefix_proba(np.concatenate([1000 * x, x]))[len(x) :]
    _close(crowded, proba, "an answer depends on the other series in the batch")


def _check_network(clf: Classifier, x: np.ndarray) -> None:
    """The one fast pass against the plain model under `vmap` over truncation points."""

    @jax.jit
    def both(variables: Any, scaled: jax.Array) -> list[jax.Array]:
        def plain(seen: jax.Array) -> Any:
            series, lengths = scaled.transpose(2, 0, 1), jnp.full(len(x), seen)
            return clf.network.apply(variables, series, lengths, method="truncated")

        with jax.default_matmul_precision("highest"):
            slow = jax.vmap(plain, out_axes=1)(jnp.arange(1, x.shape[-1] + 1))
        return [
            jax.nn.softmax(own) for own in (slow, prefix_logits(clf.network, variables, scaled))
        ]

    slow, fast = both(clf.variables, clf.scaled(x))
    _close(fast, slow, "truncated differs from __call__")


def _check_function(clf: Classifier, x: np.ndarray) -> None:
    function, narrow = clf.as_function(), x.astype(np.float32)

    def one_series(series: jax.Array) -> tuple[jax.Array, jax.Array]:
        (proba,) = function(series[None])
        return jnp.log(proba[:, 0] + TOLERANCE).sum(), proba

    gradient, proba = jax.jit(jax.vmap(jax.grad(one_series, has_aux=True)))(narrow)
    _close(proba, clf.prefix_proba(narrow), "as_function differs from prefix_proba")
    _same(np.isfinite(gradient), True, "its gradient is not finite")


def _check_streams(clf: Classifier, x: np.ndarray) -> None:
    proba, decisions, live = clf.prefix_proba(x), clf.decide(x), clf.streams()
    for time in range(series_lengths(x).max()):
        updates = live.push_array(range(len(x)), x[..., time])
        _close(updates.proba, proba[:, time], "step differs from __call__")
    ended = list(live.close_all().values())
    for name in ("label", "time", "forced"):
        found = [getattr(update, name) for update in ended]
        _same(found, getattr(decisions, name), f"a stream's {name} differs from the batch's")


def _check_saving(clf: Classifier, x: np.ndarray) -> None:
    with TemporaryDirectory() as folder:
        try:
            clf.save(folder)
        except ValueError as error:
            raise AssertionError(str(error)) from error
        loaded = load(folder)
    _same(loaded.prefix_proba(x), clf.prefix_proba(x), "loading changes the probabilities")
    for mine, theirs in zip(loaded.decide(x), clf.decide(x), strict=True):
        _same(mine, theirs, "loading changes the decisions")


def _close(actual: Any, wanted: Any, fault: str) -> None:
    np.testing.assert_allclose(actual, wanted, 0, TOLERANCE, equal_nan=False, err_msg=fault)


def _same(actual: Any, wanted: Any, fault: str) -> None:
    np.testing.assert_array_equal(actual, wanted, err_msg=fault)
