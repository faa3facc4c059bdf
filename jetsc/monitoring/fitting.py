"""`fit_monitor`: from labelled recordings to a monitor, in memory that their length does not set.

Pieces of the recordings set the scaling and the kernels. One pass then gathers features at a
bounded number of samples, for the head. A second replays each recording under a head that never saw
its group, and counts the false alarms at every level. With a resting label, both passes are made
with two or three sets of classes holding the baseline, and the held-out alarms choose.
"""

import copy
import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from jetsc.monitoring.alarms import LEVELS, NONE, Trigger
from jetsc.monitoring.budget import Budget, samples_in, usual_budget
from jetsc.monitoring.events import Stretches, as_recordings, codes_among
from jetsc.monitoring.heads import Heads, Rows, fit_heads
from jetsc.monitoring.holding import Trial, best_trial
from jetsc.monitoring.judging import Tally, judge
from jetsc.monitoring.monitor import Monitor
from jetsc.monitoring.moves import usual_moves
from jetsc.monitoring.network import Features, MonitorNetwork
from jetsc.monitoring.parts import Parts, divide, recording_fingerprints
from jetsc.monitoring.sentry import Sentry
from jetsc.monitoring.step import Watcher
from jetsc.monitoring.traits import (
    WINDOWS,
    activities,
    affordable_patience,
    baseline_spans,
    usual_window,
)
from jetsc.ops.blas import one_blas_thread
from jetsc.series.fingerprints import name_fingerprints
from jetsc.series.groups import group_names
from jetsc.series.labels import plain_label
from jetsc.training.familiarity import Familiar
from jetsc.training.intake import Intake
from jetsc.training.network import Shape
from jetsc.training.preparation import check_seeds, progress_bar

MOST_CHANNELS, MOST_CLASSES = 128, 100

_RESTING = {"0", "0.0", "false", "normal", "ok", "none", "no", "good", "healthy", "rest", "idle"}
_RESTING |= {"nominal", "baseline", "background"}
_PIECE = 8  # Windows.
_PIECES, _MOST_PIECE_VALUES = (8, 512), 2**22  # The fewest and most pieces.
_ROWS_A_WINDOW, _FEWEST_ROWS, _MOST_ROWS = 8, 200, 24_000  # The fewest are for each class.

_log = logging.getLogger("jetsc")


@one_blas_thread()
def fit_monitor(
    x: Any,
    y: Any,
    *,
    window: int | None = None,
    normal: Any = ...,
    groups: Any = None,
    budget: Budget | None = None,
    sample_seconds: float | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Monitor:
    """Learn to name what is happening at each sample, and set alarms on held-out recordings.

    Args:
        x: A list of recordings, each (channels, time) or (time,). NaN is a missing sample.
        y: For each, (time,) labels, numbers or text. None, NaN or "" is an unlabelled sample.
        window: Roughly how many past samples matter. None is a fifth of the usual event.
        normal: The resting label, which raises no alarm, or None if there is none. By default, a
            label such as 0 or "normal", if it is the commonest or one of two.
        groups: (recordings,) the subject or machine of each. A group is held out as one.
        budget: The false alarms to allow. None is one in 50 windows, if the data support that.
        sample_seconds: The time between samples, which a budget for an hour needs.
        progress: Show a bar on standard error.
    """
    recordings, (seed,) = as_recordings(x), check_seeds([seed])
    labels, classes = Stretches.of(y, [own.shape[1] for own in recordings])
    stretches = Stretches.join(labels)
    samples = np.bincount(stretches.code, stretches.lengths)
    rest = _resting_code(normal, classes, samples)
    if normal is ... and rest == NONE:
        _check_restless(classes, samples, sum(own.shape[1] for own in recordings))
    priors = (samples / samples.sum()).astype(np.float32)
    events = stretches.take(stretches.code != rest)
    window = usual_window(events) if window is None else window
    shape = _checked_shape(len(recordings[0]), window, len(classes))
    sample_seconds = _checked_timing(budget, sample_seconds)
    names, seen = group_names(groups, len(recordings)), recording_fingerprints(recordings)
    parts = divide(recordings, labels, names, seen, classes, rest, seed)
    rng = np.random.default_rng(seed)

    is_activity, folds = activities(labels, priors, rest, shape.horizon), parts.folds(seed)
    first = _first_watcher(parts, MonitorNetwork(shape, rest), samples, priors, rng)
    holds, climbs, reaches = _holds(parts, first)
    spans = baseline_spans(events, holds[:, :-1] * ~is_activity[:, None], shape.horizon)
    first, tries = _with(first, spans=spans, climbs=climbs, reaches=reaches), itertools.count(1)

    def attempt(holding: np.ndarray) -> Trial:
        with progress_bar(f"Monitor, fit {next(tries)}", progress) as advance:
            watcher = _with(first, holds=holds * holding[:, None])
            rows = _rows(watcher, parts, folds, samples, classes, advance)
            heads = fit_heads(rows, priors, copy.deepcopy(rng))
            return _judged(watcher, heads, parts, folds, advance)

    watcher, held_out = best_trial(attempt, holds[:, -1] > 0, is_activity, shape.horizon)
    assert watcher.calibration is not None
    budget = budget or usual_budget(held_out, shape.horizon, sample_seconds)
    monitor = Monitor(
        window=shape.horizon,
        classes=classes,
        normal=None if rest == NONE else classes[rest].item(),
        budget=budget,
        sample_seconds=sample_seconds,
        patience=affordable_patience(labels, rest, shape.horizon),
        priors=priors,
        scaler=watcher.sentry.scaler,
        familiar=watcher.sentry.familiar,
        variables=watcher.variables,
        calibration=watcher.calibration,
        held_out=held_out,
        seen=seen,
        seen_groups=name_fingerprints(names),
    )
    return monitor.with_budget(budget)


def _resting_code(normal: Any, classes: np.ndarray, samples: np.ndarray) -> int:
    if normal is ...:
        named = _named_for_rest(classes)
        likely = [code for code in named if len(classes) == 2 or code == samples.argmax()]
        return max(likely, key=samples.__getitem__, default=NONE)
    try:
        return NONE if normal is None else int(codes_among(classes, [normal])[0])
    except ValueError:
        known = ", ".join(map(repr, classes.tolist()))
        raise ValueError(f"normal is {normal!r}, which is not a label ({known:.200})") from None


def _named_for_rest(classes: np.ndarray) -> list[int]:
    return [code for code, label in enumerate(classes) if plain_label(str(label)) in _RESTING]


def _check_restless(classes: np.ndarray, samples: np.ndarray, total: int) -> None:
    """With no label for rest, some alarm is always on. A log of faults alone must not give that."""
    if samples.sum() < total / 2:
        raise ValueError(
            "most samples have no label, and no label is for rest: if they are at rest, give them "
            "one (--unlabelled normal); if not, say that none is (--normal none, or normal=None)"
        )
    if samples.max() > samples.sum() / 2:
        likeliest = max(_named_for_rest(classes) or range(len(classes)), key=samples.__getitem__)
        _log.warning(
            "No label was taken for rest, so each raises an alarm. If "
            f"{classes[likeliest].item()!r} should not, name it as the normal one."
        )


def _checked_shape(channels: int, window: Any, classes: int) -> Shape:
    if not (isinstance(window, Integral) and WINDOWS[0] <= int(window) <= WINDOWS[1]):
        raise ValueError(
            f"window must be a whole number of samples from {WINDOWS[0]} to {WINDOWS[1]:,}, not "
            f"{window!r}; for a longer one, put the recordings on a coarser grid"
        )
    for count, most, what in (
        (channels, MOST_CHANNELS, "channels"),
        (classes, MOST_CLASSES, "labels"),
    ):
        if count > most:
            raise ValueError(f"the recordings have {count:,} {what}: a monitor takes up to {most}")
    return Shape(channels, int(window), classes)


def _checked_timing(budget: Budget | None, seconds: Any) -> float | None:
    """A bad budget is found before fitting, and not after."""
    if not (seconds is None or (isinstance(seconds, Real) and 0 < float(seconds) < math.inf)):
        raise ValueError(f"sample_seconds must be a number above 0, not {seconds!r}")
    checked = None if seconds is None else float(seconds)
    if budget is not None:
        samples_in(budget, checked)
    return checked


def _share_out(wanted: np.ndarray, most: int) -> np.ndarray:
    """(classes,) counts of at least 1, with the largest cut until they come to about `most`."""
    ascending = np.sort(wanted)
    ceilings = (most - np.cumsum(ascending) + ascending) / np.arange(len(wanted), 0, -1)
    return np.ceil(np.clip(wanted, 1, max(ceilings.max(), 1))).astype(int)


def _first_watcher(
    parts: Parts,
    network: MonitorNetwork,
    samples: np.ndarray,
    priors: np.ndarray,
    rng: np.random.Generator,
) -> Watcher:
    """With the scaling and kernels that pieces of the recordings give, and no head yet."""
    shape = network.shape
    length = min(_PIECE * shape.horizon, max(own.shape[1] for own in parts.x))
    most = int(np.clip(_MOST_PIECE_VALUES // (length * shape.channels), *_PIECES))
    *places, codes = parts.pick(_share_out(samples / shape.horizon, most))
    pieces = np.full((len(codes), shape.channels, length), np.nan)
    for piece, part, time in zip(pieces, *places, strict=True):
        # Each ends at its sample, if it can.
        own = parts.x[part][:, max(time + 1 - length, 0) :][:, :length]
        piece[:, length - own.shape[1] :] = own
    if np.isnan(pieces).all():
        raise ValueError("the labelled samples of the recordings are all missing")
    sentry = Sentry.fit(pieces, codes, _varying(parts.x), shape.horizon)
    intake = Intake(sentry.scaler, Familiar.anything(shape.channels))
    parameters = network.first_parameters(intake.take(pieces, on_host=True)[0], rng)
    return Watcher(network, {"params": parameters}, sentry, None, priors)


def _varying(recordings: list[np.ndarray]) -> np.ndarray:
    """(channels,): whether each has more than one value."""
    low = np.fmin.reduce([np.fmin.reduce(own, axis=1) for own in recordings])
    high = np.fmax.reduce([np.fmax.reduce(own, axis=1) for own in recordings])
    if not (varies := high > low).any():
        raise ValueError("no channel of the recordings ever changes")
    if not varies.all():
        idle = ", ".join(map(str, np.flatnonzero(~varies)))
        _log.warning(f"Channels that never change are not read: {idle:.200} (counting from 0).")
    return varies


def _holds(parts: Parts, watcher: Watcher) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The network's `holds`, `climbs` and `reaches`, if all events hold. None does without rest."""
    shape, rest = watcher.network.shape, watcher.network.normal
    holds, climbs, reaches = np.zeros((3, shape.classes, shape.channels + 1), np.float32)
    if rest != NONE:
        moves = usual_moves(parts, watcher.sentry.scaler, shape, rest)
        holds[:, :-1], climbs[:, :-1], reaches[:, :-1] = moves
        holds[:, -1], holds[rest] = 1, 0
    return holds, climbs, reaches


def _rows(
    watcher: Watcher,
    parts: Parts,
    folds: np.ndarray,
    samples: np.ndarray,
    classes: np.ndarray,
    advance: Callable[[float], Any],
) -> Rows:
    wanted = np.maximum(samples * _ROWS_A_WINDOW / watcher.network.shape.horizon, _FEWEST_ROWS)
    owners, times, codes = parts.pick(_share_out(np.minimum(wanted, samples), _MOST_ROWS))
    found = []
    for part in (used := np.unique(owners)):
        features, heard = watcher.features(parts.x[part], parts.labels[part], times[owners == part])
        found.append((*(own[heard] for own in features), heard))
        advance(0.5 / len(used))
    shares, measures, heard = map(np.concatenate, zip(*found, strict=True))
    owners, codes = owners[heard], codes[heard]
    if (lacking := np.bincount(codes, minlength=len(classes)) == 0).any():
        raise ValueError(f"the samples labelled {classes[lacking][0].item()!r} are all missing")
    return Rows(
        Features(shares, measures), codes, parts.groups[owners], folds[owners], folds.max() + 1
    )


def _judged(
    watcher: Watcher, heads: Heads, parts: Parts, folds: np.ndarray, advance: Callable[[float], Any]
) -> Trial:
    """Replay each part that is held out, under the head that never saw it. A copy shows no more."""
    watcher = replace(_with(watcher, mixes=heads.mixes._asdict()), calibration=heads.calibration)
    network, tallies = watcher.network, []
    # Saved evidence would join false alarms into a few long ones, and so allow too low a level.
    trigger = Trigger(LEVELS, watcher.priors, network.normal, network.shape.horizon, patience=0.0)
    for part in (held_out := np.flatnonzero((folds != NONE) & parts.original)):
        chunks = _with(watcher, head=heads.by_fold[folds[part]]).hear(parts.x[part])
        tallies.append(judge(trigger, chunks, parts.labels[part]))
        advance(0.5 / len(held_out))
    return Trial(_with(watcher, head=heads.final), Tally.join(tallies))


def _with(watcher: Watcher, **parameters: Any) -> Watcher:
    return replace(watcher, variables={"params": watcher.variables["params"] | parameters})
