"""Plots of evaluations, fitted models, decisions and monitors.

Each function returns a Matplotlib `Figure`. None uses pyplot or needs a display.
"""

from jetsc.plots.decision import plot_explanation
from jetsc.plots.model import draw_model, plot_model
from jetsc.plots.monitor import plot_monitor_evaluation, plot_recording
from jetsc.plots.tradeoff import plot_evaluation, plot_tradeoff

__all__ = [
    "draw_model",
    "plot_evaluation",
    "plot_explanation",
    "plot_model",
    "plot_monitor_evaluation",
    "plot_recording",
    "plot_tradeoff",
]
