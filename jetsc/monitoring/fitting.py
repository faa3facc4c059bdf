"""`fit_monitor`: checks its input, and puts together what training and calibration give."""

import logging
import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from jetsc.monitoring.budget import Budget, default_budget, samples_in
from jetsc.monitoring.events import NONE, Segments, as_recordings, codes_among, named_for_rest
from jetsc.monitoring.monitor import Monitor
from jetsc.monitoring.network import BASELINE_WINDOWS
from jetsc.monitoring.splits import divide, recording_fingerprints
from jetsc.monitoring.thresholds import calibrate
from jetsc.monitoring.training import Data, train
from jetsc.monitoring.windows import WINDOWS, affordable_off_delay, best_trial, event_window
from jetsc.ops.blas import one_blas_thread
from jetsc.series.fingerprints import name_fingerprints
from jetsc.series.groups import group_names
from jetsc.training.preparation import check_seeds

MAX_CHANNELS, MAX_CLASSES = 128, 100

_log = logging.getLogger("jetsc")


@one_blas_thread()
def fit_monitor(
    x: Any,
    y: Any = None,
    *,
    window: int | None = None,
    normal: Any = ...,
    groups: Any = None,
    budget: Budget | None = None,
    sample_seconds: float | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Monitor:
    """Fit a monitor to long recordings, and set its alarm thresholds by cross-validation.

    It learns a model of normal, which detects anomalies, and a classifier of any labelled events.

    Args:
        x: A list of recordings, each (channels, time) or (time,). NaN is a missing sample.
        y: For each recording, (time,) labels as numbers or text. None, NaN or "" is an unlabelled
            sample. With no `y`, the recordings are taken to be mostly normal.
        window: Roughly how many past samples matter. None chooses it on held-out recordings.
        normal: The resting label, which raises no alarm, or None if there is none. By default, it
            is a label such as 0 or "normal", if that is the commonest or one of two.
        groups: (recordings,) the subject or machine of each. A group is held out as one.
        budget: The false alarms to allow. None is about one in ten events' length of quiet time,
            or one in 50 windows if `window` is given or there are no events.
        sample_seconds: The time between samples, which a budget for a span of time needs.
        seed: The seed of the random kernels and of the folds.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The fitted monitor.

    Example:
        >>> *train, test = np.random.default_rng(0).normal(size=(5, 3, 2000))
        >>> monitor = jetsc.fit_monitor(train)
        >>> test[1, 1500:] += 5
        >>> [(notice.kind, notice.channels) for notice in monitor.notices(test)]
        [('anomaly', (1,))]
    """
    recordings, (seed,) = as_recordings(x), check_seeds([seed])
    labels, classes, rest = _labels(y, [recording.shape[1] for recording in recordings], normal)
    _check_sizes(len(recordings[0]), window, len(classes))
    _check_changes(recordings)
    sample_seconds = _checked_timing(budget, sample_seconds)
    names, seen = group_names(groups, len(recordings)), recording_fingerprints(recordings)
    parts = divide(recordings, labels, names, seen, classes, rest, seed)
    data = Data(parts, parts.folds(seed), classes, rest, seed, progress)
    segments = Segments.join(labels)

    initial = int(window or event_window(segments.take(segments.code != rest)))
    if window is None:
        # A baseline that never fills in training would leave a stream's later life untested.
        length = np.median([part.shape[1] for part in parts.x])
        longest = int(np.clip(length // BASELINE_WINDOWS, *WINDOWS))
        trained = best_trial(lambda other: train(data, other), min(initial, longest), longest)
    else:
        _, trained = train(data, initial)
    window = trained.pipeline.network.shape.horizon
    alarm_window = min(initial, window)
    off_delay = affordable_off_delay(labels, rest, alarm_window)
    pipeline, calibrated = calibrate(data, trained, alarm_window, off_delay)
    budget = budget or default_budget(calibrated.held_out, initial, sample_seconds)
    monitor = Monitor(
        window=window,
        alarm_window=alarm_window,
        classes=classes,
        normal=None if rest == NONE else classes[rest].item(),
        budget=budget,
        sample_seconds=sample_seconds,
        off_delay=off_delay,
        priors=pipeline.priors,
        scaler=pipeline.preprocessor.scaler,
        familiar=pipeline.preprocessor.familiar,
        variables=pipeline.variables,
        calibration=pipeline.calibration,
        seen=seen,
        seen_groups=name_fingerprints(names),
        **calibrated._asdict(),
    )
    return monitor.with_budget(budget)


def _labels(y: Any, lengths: list[int], normal: Any) -> tuple[list[Segments], np.ndarray, int]:
    """Give each recording's segments, the classes, and the resting class's code."""
    if y is None:
        if normal is None:
            raise ValueError("recordings with no labels are at rest, so normal cannot be None")
        whole = [Segments(*np.array([[0], [length], [0]])) for length in lengths]
        return whole, np.array(["normal" if normal is ... else normal]), 0
    labels, classes = Segments.of(y, lengths)
    segments = Segments.join(labels)
    samples = np.bincount(segments.code, segments.lengths)
    rest = _resting_code(normal, classes, samples)
    if rest == NONE and (normal is ... or len(classes) == 1):
        _check_without_rest(classes, samples, sum(lengths))
    return labels, classes, rest


def _resting_code(normal: Any, classes: np.ndarray, samples: np.ndarray) -> int:
    if normal is ...:
        named = named_for_rest(classes)
        likely = [code for code in named if len(classes) == 2 or code == samples.argmax()]
        return max(likely, key=samples.__getitem__, default=NONE)
    try:
        return NONE if normal is None else int(codes_among(classes, [normal])[0])
    except ValueError:
        known = ", ".join(map(repr, classes.tolist()))
        raise ValueError(f"normal is {normal!r}, which is not a label ({known:.200})") from None


def _check_without_rest(classes: np.ndarray, samples: np.ndarray, total: int) -> None:
    """With no label for rest, some alarm is always on. Refuse that for a log of faults alone."""
    if len(classes) == 1:
        raise ValueError(
            f"every labelled sample is {classes[0].item()!r}: a monitor needs 2 labels, or a "
            "resting one. If these samples are at rest, name that label as the normal one"
        )
    if samples.sum() < total / 2:
        raise ValueError(
            "most samples have no label, and no label is for rest: if they are at rest, give them "
            "one (--unlabelled normal); if not, say that none is (--normal none, or normal=None)"
        )
    if samples.max() > samples.sum() / 2:
        likeliest = max(named_for_rest(classes) or range(len(classes)), key=samples.__getitem__)
        _log.warning(
            "No label was taken for rest, so each raises an alarm. If "
            f"{classes[likeliest].item()!r} should not, name it as the normal one."
        )


def _check_sizes(channels: int, window: Any, classes: int) -> None:
    if window is not None and not (
        isinstance(window, Integral) and WINDOWS[0] <= int(window) <= WINDOWS[1]
    ):
        raise ValueError(
            f"window must be a whole number of samples from {WINDOWS[0]} to {WINDOWS[1]:,}, not "
            f"{window!r}; for a longer one, put the recordings on a coarser grid"
        )
    limits = {"channels": (channels, MAX_CHANNELS), "labels": (classes, MAX_CLASSES)}
    for what, (count, limit) in limits.items():
        if count > limit:
            raise ValueError(f"the recordings have {count:,} {what}: a monitor takes up to {limit}")


def _checked_timing(budget: Budget | None, seconds: Any) -> float | None:
    """Check the sampling interval and the budget now, so that a mistake does not cost a fit."""
    if not (seconds is None or (isinstance(seconds, Real) and 0 < float(seconds) < math.inf)):
        raise ValueError(f"sample_seconds must be a number above 0, not {seconds!r}")
    checked = None if seconds is None else float(seconds)
    if budget is not None:
        samples_in(budget, checked)
    return checked


def _check_changes(recordings: list[np.ndarray]) -> None:
    low = np.fmin.reduce([np.fmin.reduce(recording, axis=1) for recording in recordings])
    high = np.fmax.reduce([np.fmax.reduce(recording, axis=1) for recording in recordings])
    if np.isnan(low).all():
        raise ValueError("the samples of the recordings are all missing")
    if not (high > low).any():
        raise ValueError("no channel of the recordings ever changes")
