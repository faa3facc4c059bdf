"""The PyTorch competitor: a training step, a pass for each prefix, and the paper's whole recipe."""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.timing import once
from benchmarks.workers.torch_network import TorchConvNet
from jetsc.metrics import prefix_times

Arrays = Mapping[str, np.ndarray]

_PRECISIONS = {"highest": "highest", "float32": "highest", "BF16_BF16_F32": "medium"}
_WARM_UP = 0.05
_VALIDATIONS = 18
_PATIENCE = 12
_STEPS_BEFORE_CAPTURE = 3
_STEPS_PER_TIME_CHECK = 10


class Trainer:
    """The paper's recipe: a geometric random truncation of each series, RMSprop and L2 decay."""

    def __init__(
        self, arrays: Arrays, channels_last: bool, compiled: bool = False, graphed: bool = False
    ) -> None:
        self.network = network = TorchConvNet(arrays, channels_last)
        self.x = torch.tensor(arrays["x"], device=network.device)
        self.codes = torch.tensor(arrays["codes"], device=network.device).long()
        self.rate, self.steps = float(arrays["learning_rate"]), 0
        self._warm_up = _WARM_UP * int(arrays["steps"])
        self._ending = 1 / (float(arrays["rho"]) * network.horizon)
        self._batches = self._draw_batches(int(arrays["batch"]))
        weights = [value for value in network.parameters() if value.ndim > 1]
        biases = [value for value in network.parameters() if value.ndim == 1]
        decayed = {"params": weights, "weight_decay": float(arrays["weight_decay"])}
        groups: list[dict[str, Any]] = [decayed, {"params": biases}]
        self._optimiser = torch.optim.RMSprop(
            groups, self.rate, alpha=0.99, foreach=True, capturable=graphed
        )
        self._loss = torch.compile(self.loss, dynamic=False) if compiled else self.loss
        self._take_step = self._as_cuda_graph() if graphed else self._step

    def loss(self, x: Tensor, lengths: Tensor, codes: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(self.network(x, lengths), codes)

    def advance(self, steps: int) -> float:
        """Take `steps` steps, and wait for the last one's loss."""
        for rows in itertools.islice(self._batches, steps):
            self.steps += 1
            for group in self._optimiser.param_groups:
                group["lr"] = self.rate * min(1, self.steps / self._warm_up)
            loss = self._take_step(rows)
        return loss.item()

    def _step(self, rows: Tensor) -> Tensor:
        drawn = torch.empty(len(rows), device=rows.device).geometric_(self._ending)
        lengths = drawn.clamp(max=self.network.horizon).long()
        self._optimiser.zero_grad()
        loss = self._loss(self.x[rows], lengths, self.codes[rows])
        loss.backward()
        self._optimiser.step()
        return loss.detach()

    def _as_cuda_graph(self) -> Callable[[Tensor], Tensor]:
        """The whole of `_step` as one launch. Its learning rate stays as it was captured."""
        static_rows, graph, side_stream = (
            next(self._batches).clone(),
            torch.cuda.CUDAGraph(),
            torch.cuda.Stream(),
        )
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):  # Compiling and choosing kernels cannot be captured.
            for _ in range(_STEPS_BEFORE_CAPTURE):
                self._step(static_rows)
        torch.cuda.current_stream().wait_stream(side_stream)
        with torch.cuda.graph(graph):
            loss = self._step(static_rows)

        def replay(rows: Tensor) -> Tensor:
            static_rows.copy_(rows)
            graph.replay()
            return loss

        return replay

    def _draw_batches(self, batch: int) -> Iterator[Tensor]:
        while True:
            passes = [torch.randperm(len(self.x)) for _ in range(batch)]
            yield from torch.cat(passes).to(self.x.device).split(batch)


def training_step(
    bundle: str, channels_last: bool, compiled: bool, graphed: bool, steps: int
) -> dict[str, Any]:
    trainer = Trainer(_load(bundle), channels_last, compiled, graphed)
    cold, warm = (once(partial(trainer.advance, 2)) for _ in range(2))
    steps = steps if trainer.network.device == "cuda" else 1  # Only a GPU queues work.
    compile_s = cold - warm if compiled and not graphed else math.nan
    return {"call": partial(trainer.advance, steps), "steps": steps, "compile_s": compile_s}


@torch.inference_mode()
def scoring(bundle: str) -> dict[str, Any]:
    """Time the logits of every prefix, with a separate forward pass for each."""
    arrays = _load(bundle, precision="highest")
    x = torch.tensor(arrays["x"], device=str(arrays["device"]))
    layouts = [TorchConvNet(arrays, channels_last).eval() for channels_last in (False, True)]
    times = np.arange(1, x.shape[-1] + 1)
    probe = times[len(times) // 10 :: len(times) // 5]
    network = layouts[_fastest([partial(prefix_logits, net, x, probe) for net in layouts])]
    every_prefix = torch.inference_mode()(partial(prefix_logits, network, x, times))
    every_prefix()  # PyTorch prepares each shape's kernels on first use.
    return {"call": every_prefix}


def recipe(bundle: str, least_s: float, limit_s: float) -> dict[str, Any]:
    """The seconds trained and the prefix AUC at each check.

    Training ends with the recipe, by its steps or early stopping, but not before `least_s`.
    """
    arrays = _load(bundle)
    probes = [partial(Trainer(arrays, layout).advance, 1) for layout in (False, True)]
    trainer = Trainer(arrays, channels_last=bool(_fastest(probes)))
    network, interval = trainer.network, -(-int(arrays["steps"]) // _VALIDATIONS)
    held = torch.tensor(arrays["held_x"], device=network.device)
    elapsed, seconds, scores = 0.0, [], []
    for check in itertools.count(1):
        network.train()
        while (left := check * interval - trainer.steps) and elapsed < limit_s:
            elapsed += once(partial(trainer.advance, min(left, _STEPS_PER_TIME_CHECK)))
        with torch.no_grad():
            logits = prefix_logits(network.eval(), held, prefix_times(network.horizon))
        seconds.append(elapsed)
        scores.append(np.mean(logits.argmax(axis=-1) == arrays["held_codes"]))
        ended = check >= _VALIDATIONS or check - 1 - np.argmax(scores) >= _PATIENCE
        if elapsed >= limit_s or (ended and elapsed >= least_s):
            break
    return {"seconds": seconds, "prefix_auc": scores, "steps": trainer.steps}


def prefix_logits(network: TorchConvNet, x: Tensor, times: np.ndarray) -> np.ndarray:
    """The logits (times, cases, classes), from a forward pass for each of `times`."""
    return torch.stack([network(x[..., :time]) for time in times]).cpu().numpy()


def _fastest(calls: Sequence[Callable[[], Any]]) -> int:
    return int(np.argmin([min(once(call) for _ in range(4)) for call in calls]))


def _load(bundle: str, precision: str | None = None) -> Arrays:
    """Read the exported arrays, and match PyTorch's floating-point settings to JAX's."""
    named = precision or os.environ.get("JAX_DEFAULT_MATMUL_PRECISION", "default")
    arrays = dict(np.load(bundle))
    if arrays["device"] == "cuda":
        torch.set_float32_matmul_precision(_PRECISIONS.get(named, "high"))
        torch.backends.cudnn.allow_tf32 = _PRECISIONS.get(named) != "highest"
        torch.backends.cudnn.benchmark = "codes" in arrays  # Training repeats its shapes.
    torch.set_flush_denormal(True)  # As XLA does; a saturated softmax is very slow without it.
    torch.manual_seed(0)
    return arrays
