"""Pictures of results, models and decisions.

Each function returns a Matplotlib `Figure`, and none touches pyplot or the backend.
"""

from .decision import plot_explanation
from .model import plot_model
from .tradeoff import plot_evaluation, plot_tradeoff

__all__ = ["plot_evaluation", "plot_explanation", "plot_model", "plot_tradeoff"]
