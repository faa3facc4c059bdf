"""`fit` and `fit_seeds`, which train, calibrate and assemble a classifier from labelled series."""

import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jetsc.classifier import Classifier
from jetsc.ops.blas import one_blas_thread
from jetsc.series.arrays import as_batch
from jetsc.series.fingerprints import fingerprints, name_fingerprints
from jetsc.series.groups import group_names
from jetsc.series.labels import Labels
from jetsc.series.scores import HeldOut
from jetsc.series.times import checkpoints
from jetsc.stopping.calibration import fit_calibration
from jetsc.stopping.policy import Rule, fit_policy
from jetsc.stopping.rules import DEFAULT_RULE
from jetsc.training.model import Model, Task
from jetsc.training.network import Shape
from jetsc.training.preparation import check_model, check_seeds, prepare, progress_bar
from jetsc.training.scaling import Normalisation

_log = logging.getLogger("jetsc")


def fit(
    model: Model,
    x: ArrayLike,
    y: Labels,
    *,
    seed: int = 0,
    groups: ArrayLike | None = None,
    normalise: Normalisation | None = None,
    rule: Rule | None = None,
    progress: bool = False,
    devices: Sequence[jax.Device] | None = None,
) -> Classifier:
    """Train an early classifier on labelled series.

    After training, the probabilities are calibrated and the stopping rule is fitted. Both steps use
    the model's outputs on held-out training series, so no validation set is needed.

    Args:
        model: The model's settings, such as `CausalRocket()`, `EAConvNet()` or `SINN()`.
        x: (cases, time), (cases, channels, time), or a list of series of any lengths. NaN marks a
            missing sample, or padding at the end of a series.
        y: (cases,) labels, as numbers or text.
        seed: The seed of every random choice, such as the validation split and initial weights.
        groups: (cases,) the subject or machine of each series. A group is held out whole, so that
            `Classifier.expected` describes new groups. Copies of a series are always grouped.
        normalise: "global" standardises each channel by its training mean and standard deviation.
            "running" uses those of each series so far, so its offset and gain change no decision.
            None chooses "global", unless the training series were each z-normalised whole.
        rule: The classifier's default stopping rule. None uses `Balanced()`.
        progress: Whether to show a progress bar on standard error.
        devices: The JAX devices to train on. None uses all the local ones.

    Returns:
        The fitted classifier.

    Examples:
        >>> train, test = jetsc.load_ucr("DemoBellFunnel")
        >>> train.x.shape, train.y.shape
        ((90, 64), (90,))
        >>> clf = jetsc.fit(jetsc.CausalRocket(), train.x, train.y)
        >>> clf.decide(test.x[:3]).label.tolist()
        ['cylinder', 'bell', 'funnel']
    """
    (classifier,) = fit_seeds(
        model,
        x,
        y,
        [seed],
        groups=groups,
        normalise=normalise,
        rule=rule,
        progress=progress,
        devices=devices,
    )
    return classifier


@one_blas_thread()
def fit_seeds(
    model: Model,
    x: ArrayLike,
    y: Labels,
    seeds: Sequence[int],
    *,
    groups: ArrayLike | None = None,
    normalise: Normalisation | None = None,
    rule: Rule | None = None,
    progress: bool = False,
    devices: Sequence[jax.Device] | None = None,
) -> list[Classifier]:
    """Do what `fit` does for each of several seeds, which are spread over the devices.

    Args:
        model: The model's settings.
        x: (cases, time), (cases, channels, time), or a list of series of any lengths.
        y: (cases,) labels, as numbers or text.
        seeds: One seed for each classifier.
        groups: As in `fit`.
        normalise: As in `fit`.
        rule: As in `fit`.
        progress: As in `fit`.
        devices: As in `fit`.

    Returns:
        The classifiers, in the order of `seeds`.
    """
    check_model(model)
    seeds, devices = check_seeds(seeds), devices or jax.local_devices()
    batch = as_batch(x)
    names = group_names(groups, len(batch))
    data, shape, classes, scaler, limits = prepare(batch, y, normalise, names)  # type: ignore[arg-type]
    rule = DEFAULT_RULE if rule is None else rule
    priors = (np.bincount(data.codes) / len(data.codes)).astype(np.float32)
    _check_rule(rule, shape, classes, priors)
    with progress_bar(type(model).__name__, progress) as advance, jax.default_device(devices[0]):
        fits = model.fit(Task(shape, data, devices, advance), seeds)
        fits[0].model.check(shape, fits[0].variables, data)

    if len(unscored := classes[fits[0].held_out.unscored]):
        _log.warning(
            "No series could be held out of some classes, which need more series or groups, so "
            f"nothing is known of their recall: {', '.join(map(str, unscored)):.200}."
        )
    classifiers = []
    shared: dict[str, Any] = {"classes": classes, "priors": priors, "shape": shape}
    shared |= {"scaler": scaler, "familiar": limits, "seen": fingerprints(batch)}
    shared["seen_groups"] = np.unique(name_fingerprints(names))
    for resolved_model, variables, logits, _ in fits:
        # Times are taken as fractions of the shortest series, so that a short series which has
        # ended is not calibrated as if it had barely begun.
        fraction_seen = logits.coarse().times / data.lengths.min()
        guess = resolved_model.usual_inverse_temperature(fraction_seen)
        calibration, held_out = fit_calibration(logits, priors, guess)
        policy = fit_policy(rule, held_out._replace(classes=classes, priors=priors))
        classifiers.append(
            Classifier(
                model=resolved_model,
                variables=jax.device_get(variables),
                calibration=calibration,
                held_out=held_out,
                policy=policy,
                **shared,
            )
        )
    return classifiers


def _check_rule(rule: Rule, shape: Shape, classes: np.ndarray, priors: np.ndarray) -> None:
    """Fit `rule` to zero series, so that a bad rule is refused before training starts."""
    times, empty = checkpoints(shape.horizon), np.zeros(0, np.int64)
    scores = np.zeros((0, len(times), shape.classes), np.float32)
    by_series = dict.fromkeys(("codes", "lengths", "groups", "withheld"), empty)
    fit_policy(rule, HeldOut(times, scores, **by_series, classes=classes, priors=priors))
