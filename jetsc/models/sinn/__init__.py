"""Shepard Interpolation Neural Networks."""

from jetsc.models.sinn.model import SINN

__all__ = ["SINN"]
