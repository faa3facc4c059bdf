"""The EA-ConvNet in PyTorch, built from the arrays of `networks.export`."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LAYERS = _BRANCHES = 3
_MASK_VALUE = -1e15  # It never wins a maximum, and unlike -inf its square is finite.
_NORM_FLOOR = 0.1


class TorchConvNet(nn.Module):
    """Series are images one row high, which lets PyTorch use either of its memory layouts."""

    def __init__(self, arrays: Mapping[str, np.ndarray], channels_last: bool = False) -> None:
        super().__init__()
        self.pool, self.horizon = int(arrays["pool"]), int(arrays["horizon"])
        self.channel_norm, self.rich = bool(arrays["channel_norm"]), bool(arrays["rich_features"])
        self.dropout = float(arrays["dropout"])
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.device = str(arrays["device"])
        self.gain = None
        if "difference_gain" in arrays:
            self.gain = torch.tensor(arrays["difference_gain"], device=self.device)[:, None]
        self.convolutions = nn.ModuleList(
            _convolution(arrays[f"kernel_{k}_{b}"], np.split(arrays[f"bias_{k}"], _BRANCHES)[b])
            for k in range(_LAYERS)
            for b in range(_BRANCHES)
        )
        self.knots = len(arrays["head_bias"])
        self.head_weights = nn.Parameter(torch.tensor(arrays["head_weights"]).flatten(1))
        self.head_bias = nn.Parameter(torch.tensor(arrays["head_bias"]).flatten())
        self.to(self.device, memory_format=self.layout)  # type: ignore[call-overload]

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Logits (cases, classes) of `x` (cases, channels, time), or of its first `lengths`."""
        if self.gain is not None:
            x = torch.cat([x, self.gain * x.diff(prepend=x[..., :1])], dim=1)
        parts = [x[:, :, None]] * _BRANCHES
        for layer in range(_LAYERS):
            parts = self._layer(layer, parts, lengths)
        maps = [part[:, :, 0] for part in parts]
        features = [last.max(dim=-1).values for last in maps]
        seen = torch.full((len(x),), x.shape[-1], device=x.device) if lengths is None else lengths
        if self.rich:
            features += self._mean_and_newest(torch.cat(maps, dim=1), seen)
        kept = functional.dropout(torch.cat(features, dim=1), self.dropout, self.training)
        logits = torch.addmm(self.head_bias, kept, self.head_weights)
        if self.knots == 1:
            return logits
        position = (seen / self.horizon).sqrt()[:, None] * (self.knots - 1)
        weights = (1 - (position - torch.arange(self.knots, device=x.device)).abs()).relu()
        return (logits.unflatten(1, (self.knots, -1)) * weights[..., None]).sum(dim=1)

    def _layer(self, layer: int, parts: list[Tensor], lengths: Tensor | None) -> list[Tensor]:
        if lengths is not None:
            starts = torch.arange(parts[0].shape[-1], device=lengths.device) * self.pool**layer
            past_end = (starts >= lengths[:, None])[:, None, None]
        outputs = []
        for branch, part in enumerate(parts):
            convolution = self.convolutions[layer * _BRANCHES + branch]
            z = convolution(functional.pad(part, (convolution.kernel_size[1] - 1, 0)))  # type: ignore[index, arg-type]
            z = z.contiguous(memory_format=self.layout)
            if lengths is not None:
                z = z.masked_fill_(past_end, _MASK_VALUE)
            if layer < _LAYERS - 1:
                z = functional.max_pool2d(z, (1, self.pool), ceil_mode=True)
            outputs.append(z)
        if self.channel_norm:
            squares = torch.cat(outputs, dim=1).square().mean(dim=1, keepdim=True)
            scale = (squares + _NORM_FLOOR).rsqrt()
            outputs = [z * scale for z in outputs]
        return [z.relu() for z in outputs]  # After the pool, where there are fewer values.

    def _mean_and_newest(self, last: Tensor, seen: Tensor) -> list[Tensor]:
        stride = self.pool**2
        remaining = seen[:, None] - stride * torch.arange(last.shape[-1], device=last.device)
        weights = remaining.clamp(0, stride) / seen[:, None]
        newest = last[torch.arange(len(last), device=last.device), :, (seen - 1) // stride]
        return [(last @ weights[..., None])[..., 0], newest]


def _convolution(kernel: np.ndarray, bias: np.ndarray) -> nn.Conv2d:
    taps, inputs, outputs = kernel.shape
    layer = nn.Conv2d(inputs, outputs, (1, taps))
    weight = torch.tensor(kernel).permute(2, 1, 0)[:, :, None]
    layer.load_state_dict({"weight": weight, "bias": torch.tensor(bias)})
    return layer
