"""From raw series to what a network sees, in float64 and from past samples only."""

from typing import Literal, NamedTuple, get_args

import numpy as np

Normalisation = Literal["global", "running"]
ScalerState = dict[str, np.ndarray]

_LARGEST = 100.0  # In standard deviations, so that one wild sample cannot swamp a model.
_FENCE = 20.0  # In widths of the central 99.8% of the values.
_LARGEST_RAW = 1e150  # Keeps float64 squares finite.


class Scaler(NamedTuple):
    """Standardises each channel and fills its missing samples with the last one seen.

    "global" uses the training set's `centre` and `scale`, each (channels,). "running" uses the
    mean and standard deviation of each series so far, so its offset and gain do not matter.
    A channel that has had no sample yet reads zero.
    """

    kind: Normalisation
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, batch: np.ndarray, kind: Normalisation) -> "Scaler":
        """From training series (cases, channels, time)."""
        if kind not in get_args(Normalisation):
            raise ValueError(f"normalise must be 'global' or 'running', not {kind!r}")
        centre, scale = np.zeros(batch.shape[1]), np.ones(batch.shape[1])
        for channel, values in enumerate(batch.swapaxes(0, 1)):
            values = _bounded(values[~np.isnan(values)])
            if values.size:
                values = _without_wild(values)
                centre[channel] = values.mean()
                spread = values.std() if np.ptp(values) else abs(centre[channel])
                scale[channel] = spread or 1.0
        return cls(kind, centre, scale)

    def transform(self, batch: np.ndarray) -> np.ndarray:
        """Finite float32 series from raw ones, both (cases, channels, time)."""
        batch = _bounded(batch)
        present = ~np.isnan(batch)
        if self.kind == "global":
            scaled = (batch - self.centre[:, None]) / self.scale[:, None]
        else:
            first = np.take_along_axis(batch, present.argmax(axis=-1)[..., None], axis=-1)
            shifted = np.where(present, batch - first, 0)
            sums = (np.cumsum(term, axis=-1) for term in (present, shifted, shifted**2))
            scaled = _standard_score(shifted, *sums)
        scaled = np.where(present, np.clip(scaled, -_LARGEST, _LARGEST), 0).astype(np.float32)
        if present.all():
            return scaled
        return np.take_along_axis(scaled, latest_present(present), axis=-1)

    def start(self, cases: int) -> ScalerState:
        """The state of streams that have seen nothing: zeros, each (cases, channels)."""
        running = ("first", "count", "sum", "squares") if self.kind == "running" else ()
        return {name: np.zeros((cases, len(self.centre))) for name in ("last", *running)}

    def step(self, state: ScalerState, sample: np.ndarray) -> tuple[ScalerState, np.ndarray]:
        """`transform` for one more `sample` (cases, channels) of each stream."""
        sample = _bounded(sample)
        present = ~np.isnan(sample)
        new: ScalerState = {}
        if self.kind == "global":
            scaled = (sample - self.centre) / self.scale
        else:
            new["first"] = np.where(present & (state["count"] == 0), sample, state["first"])
            shifted = np.where(present, sample - new["first"], 0)
            for name, term in (("count", present), ("sum", shifted), ("squares", shifted**2)):
                new[name] = state[name] + term
            scaled = _standard_score(shifted, new["count"], new["sum"], new["squares"])
        new["last"] = np.where(present, np.clip(scaled, -_LARGEST, _LARGEST), state["last"])
        return new, new["last"].astype(np.float32)


def latest_present(present: np.ndarray) -> np.ndarray:
    """Along the last axis, the index of the latest True so far; 0 before the first."""
    return np.maximum.accumulate(np.where(present, np.arange(present.shape[-1]), 0), axis=-1)


def _without_wild(values: np.ndarray) -> np.ndarray:
    """Clip glitches and fill values, which would otherwise scale the signal to nothing."""
    low, high = (
        np.quantile(values, 0.001, method="higher"),
        np.quantile(values, 0.999, method="lower"),
    )
    reach = _FENCE * (high - low)
    return np.clip(values, low - reach, high + reach) if reach > 0 else values


def _bounded(values: np.ndarray) -> np.ndarray:
    return np.clip(values, -_LARGEST_RAW, _LARGEST_RAW)


def _standard_score(
    shifted: np.ndarray, count: np.ndarray, total: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """The sums are of differences from the first sample, so a large offset cannot cancel them."""
    count = np.maximum(count, 1)
    mean = total / count
    deviation = np.sqrt(np.maximum(squares / count - mean**2, 0))
    return np.divide(shifted - mean, deviation, out=np.zeros_like(mean), where=deviation > 0)
