"""Keeping XLA's CPU compiler from fusing across a point.

It fuses a slice, a pad or a reshape with whatever computed its input, once for each reader. The
resulting loops divide to find each index, and run many times slower than two simple ones.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# A primitive traces several times faster than a custom gradient around `platform_dependent`.
_unfused = Primitive("unfused")


def unfused(x: Array) -> Array:
    """`x` unchanged. On a CPU it is computed once, in its own shape, and so is its gradient."""
    return _unfused.bind(x)


def _through_a_call(x: Array) -> Array:
    # jax 0.10 drops `lax.optimization_barrier` before it fuses, but keeps a call. Neither copies.
    with set_xla_metadata(inlineable="false"):
        return jax.jit(lambda x: x)(x)


_unfused.def_impl(jnp.asarray)
_unfused.def_abstract_eval(lambda x: x)
ad.deflinear2(_unfused, lambda gradient, _: [unfused(ad.instantiate_zeros(gradient))])
batching.defvectorized(_unfused)
mlir.register_lowering(_unfused, lambda _, x: [x])
mlir.register_lowering(_unfused, mlir.lower_fun(_through_a_call, False), platform="cpu")
