"""`unfused`, a barrier that stops XLA's CPU compiler from fusing operations across it.

XLA fuses a slice, a pad or a reshape with the operation that computed its input, once for each
consumer. The fused loop needs a division to find each index, and runs many times slower than two
simple loops.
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
    """The identity. On a CPU, it makes XLA store `x`, and its gradient, as a whole array."""
    return _unfused.bind(x)


def _through_a_call(x: Array) -> Array:
    # JAX 0.10 removes `lax.optimization_barrier` before fusing, but keeps a call that is marked as
    # not inlineable. The call copies nothing.
    with set_xla_metadata(inlineable="false"):
        return jax.jit(lambda x: x)(x)


_unfused.def_impl(jnp.asarray)
_unfused.def_abstract_eval(lambda x: x)
ad.deflinear2(_unfused, lambda gradient, _: [unfused(ad.instantiate_zeros(gradient))])
batching.defvectorized(_unfused)
mlir.register_lowering(_unfused, lambda _, x: [x])
mlir.register_lowering(_unfused, mlir.lower_fun(_through_a_call, False), platform="cpu")
