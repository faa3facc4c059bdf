"""Pictures of results, models and decisions.

Each function returns a Matplotlib `Figure`, and none touches pyplot or the backend.
"""

from jetsc.plots.decision import plot_explanation
from jetsc.plots.model import plot_model
from jetsc.plots.tradeoff import plot_evaluation, plot_tradeoff

__all__ = ["plot_evaluation", "plot_explanation", "plot_model", "plot_tradeoff"]
