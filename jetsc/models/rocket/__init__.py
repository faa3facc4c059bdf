"""CausalRocket: fixed kernels and closed-form heads."""

from jetsc.models.rocket.model import CausalRocket

__all__ = ["CausalRocket"]
