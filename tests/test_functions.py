"""A classifier as pure JAX functions. The contract suite runs them for every model."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jetsc
from jetsc import pipeline


def test_the_gradient_is_the_slope_and_reaches_no_later_sample(name, fitted, ragged_toy):
    clf, x = fitted(name, ragged=True), jnp.asarray(ragged_toy[1].x[:4], jnp.float32)
    score = jax.jit(jax.value_and_grad(lambda x: jnp.log(clf.as_function()(x)[:, 11, 0]).sum()))
    _, gradient = score(x)
    assert not gradient[..., 12:].any()
    assert not gradient[jnp.isnan(x)].any()
    step = 2e-3 * gradient / jnp.linalg.norm(gradient)
    slope = (score(x + step)[0] - score(x - step)[0]) / 2
    assert slope == pytest.approx(float((gradient * step).sum()), rel=0.15)


@pytest.mark.parametrize("normalise", ["global", "running"])
def test_a_small_signal_on_a_large_offset(normalise, toy, small):
    train, test = toy
    clf = jetsc.fit(small["sinn"], 1e6 + 0.3 + train.x, train.y, normalise=normalise)
    function, x = clf.as_function(), 1e6 + 0.3 + test.x
    np.testing.assert_allclose(function(x), clf.prefix_proba(x), atol=1e-4)
    narrow = x.astype(np.float32)
    np.testing.assert_allclose(jax.jit(function)(narrow), clf.prefix_proba(narrow), atol=1e-4)
    with jax.enable_x64():
        np.testing.assert_allclose(jax.jit(function)(x), clf.prefix_proba(x), atol=1e-4)
    assert (clf.predict(x) == test.y).all()


@pytest.mark.parametrize("length", [3, 55])
def test_series_of_any_length(length, fitted):
    clf, x = fitted("sinn"), np.random.default_rng(0).integers(3, size=(2, length))
    np.testing.assert_allclose(clf.as_function()(x), clf.prefix_proba(x), atol=1e-4)
    with pytest.raises(ValueError, match="cases, channels, time"):
        clf.as_function()(np.ones((2, 5, length)))


def test_scanning_the_step_gives_the_batchs_decisions(fitted, ragged_toy):
    clf, x = fitted("sinn", ragged=True, normalise="running"), np.float32(ragged_toy[1].x)
    stepper, batch = clf.as_stepper(), clf.decide(x)
    _, status = jax.lax.scan(stepper.step, stepper.start(len(x)), x.transpose(2, 0, 1))
    np.testing.assert_allclose(status.proba.swapaxes(0, 1), clf.prefix_proba(x), atol=1e-4)
    early = ~batch.forced
    assert early.any()
    np.testing.assert_array_equal(status.time[-1][early], batch.time[early])
    np.testing.assert_array_equal(clf.classes[status.answer[-1]], batch.label)


def test_another_threshold_is_not_traced_again(fitted, toy):
    clf, x = fitted("sinn"), np.float32(toy[1].x)
    chex.clear_trace_counter()
    decide = jax.jit(chex.assert_max_traces(lambda p: pipeline.decide(clf.pipeline, p, x), n=1))
    for rule in map(jetsc.Threshold, (0.5, 0.9)):
        np.testing.assert_array_equal(decide(clf.policy_for(rule)).time, clf.decide(x, rule).time)
