"""Compile the sweep's programs for an H100 without having one. This needs JAX's CUDA plugin.

With no GPU, XLA neither autotunes nor runs anything.
"""

import re
import resource
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from benchmarks.workers.programs import H100_BYTES, FakeGpu, archive_jobs, on_gpus
from jetsc.models import MODELS
from jetsc.training import GradientModel, chunk_size, compiled_round, prefix_logits

# An H100 SXM5, as the fields of XLA's `GpuDeviceInfoProto`.
_GPU = {
    "name": '"NVIDIA H100 80GB HBM3"',
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": H100_BYTES,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 1024,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    **{f"registers_per_{unit}_limit": 2**16 for unit in ("core", "block")},
    **{f"thread_dim_limit_{a}": n for a, n in zip("xyz", (1024, 1024, 64), strict=True)},
    **{f"block_dim_limit_{a}": n for a, n in zip("xyz", (2**31 - 1, 65535, 65535), strict=True)},
    **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
}


def compile_sample(name: str, count: int) -> dict[str, float]:
    """Compile `count` training programs, evenly spread by size, and the scoring of each."""
    gpu = " ".join(f"{key}: {value}" for key, value in _GPU.items())
    target = f'gpu_device_info {{{gpu}}} platform_name: "CUDA" dnn_version_info {{major: 9}}'
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    jobs, model = archive_jobs(name), MODELS[name]
    assert isinstance(model, GradientModel)
    lanes = on_gpus(jobs, 1).lanes
    programs = {program for job in jobs for stage in job.workload for program, _ in stage}
    layouts = sorted(map(lanes.layout, programs), key=_size)  # type: ignore[arg-type]
    chosen = [layouts[round(at)] for at in np.linspace(len(layouts) - 1, 0, count)]
    found = [_compile(model, layout._replace(devices=tuple(topology.devices))) for layout in chosen]
    maxima = {key: max(cost[key] for cost in found) for key in ("kernels", "graphs", "memory_mb")}
    mean_seconds = float(np.mean([cost["seconds"] for cost in found]))
    return maxima | {"compile_s": len(layouts) * mean_seconds}


def _size(layout: Any) -> tuple[int, ...]:
    network = layout.program.network
    return layout.width * network.shape.horizon * network.floats_per_sample(), *network.shape


def _compile(model: GradientModel, layout: Any) -> dict[str, float]:
    def abstract(tree: Any, sharding: Any) -> Any:
        return jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), tree
        )

    network, started = layout.program.network, _processor_seconds()
    state = model.blank_state(layout.program)
    arguments = abstract((layout.in_every_lane(state), layout.blank_round()), layout.sharding)
    with tempfile.TemporaryDirectory() as dump:
        compiled = compiled_round(layout).lower(*arguments).compile({"xla_dump_to": dump})
        (thunks,) = (p.read_text() for p in Path(dump).glob("*thunk_sequence_after_thunk_passes*"))
    x = np.broadcast_to(np.float32(0), (chunk_size(network, FakeGpu(0)), *network.shape[:2]))
    variables = network.blank_variables() | state.constants
    scoring = abstract((variables, x), jax.sharding.SingleDeviceSharding(layout.devices[0]))
    scorer = jax.jit(partial(prefix_logits, network)).lower(*scoring).compile()
    return {
        "seconds": _processor_seconds() - started,
        "kernels": len(re.findall(r" (?:fusion|custom-call)\(", compiled.as_text())),
        # Each unindented line is a launch from the host, so 1 means a single CUDA graph.
        "graphs": len(re.findall(r"^\d+: k", thunks, re.MULTILINE)),
        "memory_mb": max(map(_megabytes, (compiled, scorer))),
    }


def _megabytes(compiled: Any) -> float:
    memory = compiled.memory_analysis()
    kinds = ("argument", "output", "temp")
    return sum(getattr(memory, f"{kind}_size_in_bytes") for kind in kinds) / 1e6


def _processor_seconds() -> float:
    """The CPU time used so far, including the assembler, which XLA may run as a subprocess."""
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in used)
