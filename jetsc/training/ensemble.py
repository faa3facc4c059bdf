"""Combining fitted members, with weights fitted on the series that all of them held out."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from jetsc.metrics import prefix_times
from jetsc.models.base import Variables
from jetsc.models.ensemble import Ensemble
from jetsc.stopping import HeldOut, period
from jetsc.training.scoring import Trained

_LOOKS = 2.0  # A series' prefixes are correlated: together they count as this many cases.
_WEIGHT_SPREAD = 0.4  # Prior standard deviation of each log weight, about an equal share.


def combine(members: Sequence[Trained]) -> Trained:
    rows = functools.reduce(np.intersect1d, (member.rows for member in members))
    times = functools.reduce(np.union1d, (member.held_out.times for member in members))
    held = [_restrict(member, rows, times) for member in members]
    evidence = np.stack([log_softmax(own.scores, axis=-1) for own in held], axis=-1)
    weights = _fit_weights(held[0]._replace(scores=evidence))

    variables: Variables = {"params": {"weights": weights}}
    for number, member in enumerate(members):
        for collection, tree in member.variables.items():
            variables.setdefault(collection, {})[f"members_{number}"] = tree
    model = Ensemble(tuple(member.model for member in members))
    return Trained(model, variables, held[0]._replace(scores=evidence @ weights), rows)


def _restrict(member: Trained, rows: np.ndarray, times: np.ndarray) -> HeldOut:
    held = member.held_out
    _, _, own = np.intersect1d(rows, member.rows, return_indices=True)
    periods = period(held.times, times)
    return HeldOut(times, held.scores[own][:, periods], held.codes[own], held.lengths[own])


def _fit_weights(held: HeldOut) -> np.ndarray:
    """(members,) from log probabilities (cases, times, classes, members), shrunk to equal."""
    periods = period(held.times, prefix_times(held.lengths))
    evidence = np.take_along_axis(held.scores, periods[..., None, None], axis=1)
    _, looks, classes, members = evidence.shape
    truth = np.eye(classes)[held.codes][:, None]

    def objective(departure: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(departure) / members
        log_proba = log_softmax(evidence @ weights, axis=-1)
        slope = np.tensordot(np.exp(log_proba) - truth, evidence, 3) * weights
        pull = departure / _WEIGHT_SPREAD**2
        share = _LOOKS / looks
        return departure @ pull / 2 - share * (truth * log_proba).sum(), pull + share * slope

    best = minimize(objective, np.zeros(members), jac=True, bounds=[(-5, 2)] * members)
    return (np.exp(best.x) / members).astype(np.float32)
