"""CausalRocket: random convolutional features of every prefix, read by ridge classifiers.

`kernels` draws the kernels, `features` accumulates their statistics, and `network` is the Flax
module. `fitting` fits the heads, using `parts`, `scaling`, `ridge` and `discriminant`. `chunks`
computes features of NumPy series in compiled calls of fixed shapes.
"""

from jetsc.models.rocket.model import CausalRocket

__all__ = ["CausalRocket"]
