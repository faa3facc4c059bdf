"""One entry point for the picture of any fitted model."""

import functools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jetsc.classifier import Classifier
from jetsc.models import SINN, CausalRocket, EAConvNet, Ensemble
from jetsc.plots.behaviour import plot_ensemble, plot_recall, plot_rocket
from jetsc.plots.convnet import plot_convnet
from jetsc.plots.sample import Sample, draw_sample
from jetsc.plots.sinn import plot_sinn
from jetsc.series.labels import label_codes
from jetsc.training.model import Model


def plot_model(clf: Classifier, x: Any, y: Any = None, *, classes: Any = None) -> Figure:
    """What a fitted model has learned, shown on the series `x`.

    Args:
        clf: For an `EAConvNet`: its filters, feature maps and features by class. For a `SINN`:
            its prototypes and weights. For a `CausalRocket` or an `Ensemble`: which kernels or
            members carry the answer at each time, and when each class is recognised. For any
            other model: the last of these.
        x: (cases, time), (cases, channels, time) or a list of series.
        y: (cases,) labels; without them, series are grouped by their predicted class.
        classes: The labels that get panels of their own, in the first two; by default, as many
            as fit.
    """
    chosen = np.arange(len(clf.classes))
    if classes is not None:
        labels = np.atleast_1d(classes)
        chosen = label_codes(clf.classes, labels, len(labels))
        if (chosen < 0).any():
            raise ValueError(f"the model has no class {labels.tolist()[chosen.argmin()]!r}")
    sample = draw_sample(clf, x, y)
    return draw_model(clf.model, clf, sample, chosen)


@functools.singledispatch
def draw_model(model: Model, clf: Classifier, sample: Sample, classes: np.ndarray) -> Figure:
    """The picture for a kind of model. `draw_model.register(Kind, function)` adds one."""
    return plot_recall(clf)


draw_model.register(EAConvNet, lambda _, *shown: plot_convnet(*shown))
draw_model.register(SINN, lambda _, *shown: plot_sinn(*shown))
draw_model.register(CausalRocket, lambda _, clf, sample, __: plot_rocket(clf, sample))
draw_model.register(Ensemble, lambda _, clf, sample, __: plot_ensemble(clf, sample))
