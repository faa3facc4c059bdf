"""Simulated model outputs whose true posterior is known, for the tests of stopping."""

import numpy as np
from scipy.special import softmax

from jetsc.series import HeldOut, Scored
from jetsc.series.scores import Fresh
from jetsc.stopping import decide_chunk

HORIZON = 40


def logits(cases, classes=3, seed=0, rate=0.3):
    """Exact log posteriors as evidence arrives at `rate`: a number, or (cases, time)."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(classes, size=cases)
    rate = np.broadcast_to(rate, (cases, HORIZON))[..., None]
    noise = rng.standard_normal((cases, HORIZON, classes))
    scores = np.cumsum(rate * np.eye(classes)[codes, None] + np.sqrt(rate) * noise, axis=1)
    lengths = np.full(cases, HORIZON)
    return held_out(np.arange(1, HORIZON + 1), scores.astype(np.float32), codes, lengths)


def held_out(times, scores, codes, lengths):
    """Independent series of equally common classes."""
    classes = np.arange(scores.shape[2])
    priors = np.full(len(classes), 1 / len(classes), np.float32)
    return HeldOut(
        times, scores, codes, lengths, np.arange(len(codes)), np.zeros(len(codes)), classes, priors
    )


def probabilities(*args, **kwargs):
    """The exact, and so perfectly calibrated, posteriors of `logits`."""
    held = logits(*args, **kwargs)
    return held._replace(scores=softmax(held.scores, axis=-1))


def ragged(held, seed=0):
    """The same series cut to random lengths, each repeating its last row."""
    lengths = np.random.default_rng(seed).integers(1, HORIZON + 1, len(held.codes))
    rows = np.minimum(held.times, lengths[:, None]) - 1
    scores = np.take_along_axis(held.scores, rows[..., None], axis=1)
    return held._replace(scores=scores, lengths=lengths)


def scored(held, rows=slice(None)):
    """Some `rows` as a chunk with no missing samples and no faults."""
    part = held.take(rows)
    observed = part.times <= part.lengths[:, None]
    return Scored(rows, part.scores, observed, part.lengths, np.zeros(observed.shape, int))


def fresh(held, chunk=1000):
    """The series in the form that `Rule.certify` takes."""
    chunks = (scored(held, slice(start, start + chunk)) for start in range(0, held.cases, chunk))
    return Fresh(chunks, held.codes, held.groups)


def decide(policy, held):
    """The answers and stopping times of series that are scored at every sample."""
    return decide_chunk(policy, scored(held), HORIZON)[:2]


def measure(policy, held):
    """Accuracy and earliness."""
    answers, times = decide(policy, held)
    return np.mean(answers == held.codes), np.mean(times / held.lengths)
