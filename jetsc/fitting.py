"""`fit`: from labelled series to a classifier."""

import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jetsc.classifier import Classifier
from jetsc.ops.blas import one_blas_thread
from jetsc.series.arrays import as_batch
from jetsc.series.fingerprints import fingerprints, name_fingerprints
from jetsc.series.groups import group_names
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
    x: Any,
    y: Any,
    *,
    seed: int = 0,
    groups: Any = None,
    normalise: Normalisation | None = None,
    rule: Rule | None = None,
    progress: bool = False,
    devices: Sequence[Any] | None = None,
) -> Classifier:
    """Train `model`, then calibrate it and fit its stopping rule on held-out training series.

    Args:
        model: Such as `CausalRocket()`, `EAConvNet()`, `SINN()` or `Ensemble()`.
        x: (cases, time), (cases, channels, time) or a list of series of any lengths.
        y: (cases,) labels, numbers or text.
        groups: (cases,) the subject or machine of each series. A group is held out as one, so
            that `expected` is about new groups. Copies of a series are grouped without this.
        normalise: "global" standardises each channel by the training set. "running" uses each
            series' own past, so that its offset and gain change no decision. None is "global",
            unless every series was z-normalised whole.
        rule: The classifier's own stopping rule; None is `Balanced()`.
        progress: Show a bar on standard error.
        devices: The JAX devices to use; by default, all local ones.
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
    x: Any,
    y: Any,
    seeds: Sequence[int],
    *,
    groups: Any = None,
    normalise: Normalisation | None = None,
    rule: Rule | None = None,
    progress: bool = False,
    devices: Sequence[Any] | None = None,
) -> list[Classifier]:
    """`fit` for each of `seeds`, sharded across `devices`."""
    check_model(model)
    seeds, devices = check_seeds(seeds), devices or jax.local_devices()
    batch = as_batch(x)
    groups = group_names(groups, len(batch))
    data, shape, classes, scaler, familiar = prepare(batch, y, normalise, groups)
    rule = DEFAULT_RULE if rule is None else rule
    priors = (np.bincount(data.codes) / len(data.codes)).astype(np.float32)
    check_rule(rule, shape, classes, priors)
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
    shared |= {"scaler": scaler, "familiar": familiar, "seen": fingerprints(batch)}
    shared["seen_groups"] = np.unique(name_fingerprints(groups))
    for settled, variables, logits, _ in fits:
        # Of the shortest series, so that no series that has ended counts as barely seen.
        guess = settled.usual_inverse_temperature(logits.coarse().times / data.lengths.min())
        calibration, held_out = fit_calibration(logits, priors, guess)
        policy = fit_policy(rule, held_out._replace(classes=classes, priors=priors))
        classifiers.append(
            Classifier(
                model=settled,
                variables=jax.device_get(variables),
                calibration=calibration,
                held_out=held_out,
                policy=policy,
                **shared,
            )
        )
    return classifiers


def check_rule(rule: Rule, shape: Shape, classes: np.ndarray, priors: np.ndarray) -> None:
    """Fit `rule` to no series, so that a bad one is found before training and not after."""
    times, nobody = checkpoints(shape.horizon), np.zeros(0, np.int64)
    scores = np.zeros((0, len(times), shape.classes), np.float32)
    by_series = dict.fromkeys(("codes", "lengths", "groups", "withheld"), nobody)
    fit_policy(rule, HeldOut(times, scores, **by_series, classes=classes, priors=priors))
