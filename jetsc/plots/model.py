"""One entry point for the picture of any fitted model."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jetsc.classifier import Classifier
from jetsc.models import SINN, CausalRocket, EAConvNet, Ensemble
from jetsc.plots.behaviour import plot_ensemble, plot_rocket
from jetsc.plots.convnet import plot_convnet
from jetsc.plots.sample import draw_sample
from jetsc.plots.sinn import plot_sinn
from jetsc.series.labels import label_codes


def plot_model(clf: Classifier, x: Any, y: Any = None, *, classes: Any = None) -> Figure:
    """What a fitted model has learned, shown on the series `x`.

    Args:
        clf: For an `EAConvNet`: its filters, feature maps and features by class. For a `SINN`:
            its prototypes and weights. For a `CausalRocket` or an `Ensemble`: which kernels or
            members carry the answer at each time, and when each class is recognised.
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
    match clf.model:
        case EAConvNet():
            return plot_convnet(clf, sample, chosen)
        case SINN():
            return plot_sinn(clf, sample, chosen)
        case CausalRocket():
            return plot_rocket(clf, sample)
        case Ensemble():
            return plot_ensemble(clf, sample)
    raise ValueError(f"there is no picture of a {type(clf.model).__name__}")
