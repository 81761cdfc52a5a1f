"""The draws of a run, on the host."""

from typing import Any, NamedTuple

import numpy as np

# A report's entries that are kept at every draw: the reported parameters, and a sample of the latent values.
PARAMETERS, WATCHED = "parameters", "watched"
LATENT_VALUES = 1 << 24  # the most that are kept in all, unless that leaves fewer than FEWEST_LATENT_DRAWS
FEWEST_LATENT_DRAWS = 200


class Trace(NamedTuple):
    """Arrays are (chain, draw, ...). Latent vectors are kept at every `stride`-th draw."""

    values: np.ndarray  # PARAMETERS, then WATCHED
    statistics: dict[str, np.ndarray]
    latents: dict[str, np.ndarray]
    stride: int = 1

    @classmethod
    def empty(cls) -> "Trace":
        return cls(np.zeros((0, 0, 0)), {}, {})

    @classmethod
    def expecting(cls, report: dict[str, Any], draws: int) -> "Trace":
        """An empty trace whose stride suits `draws` reports like this one, so that few wait on the device."""
        size = sum(array.size for name, array in report.items() if name not in (PARAMETERS, WATCHED))
        stride = 1
        while _too_many(size, len(report[PARAMETERS]), draws // stride):
            stride *= 2
        return cls.empty()._replace(stride=stride)

    @property
    def draws(self) -> int:
        return self.values.shape[1]

    def wanted(self, report: dict[str, Any], draw: int) -> dict[str, Any]:
        """The part of a draw's report that is kept."""
        return report if draw % self.stride == 0 else {key: report[key] for key in (PARAMETERS, WATCHED)}

    def extended(self, chunk: list[tuple[dict[str, np.ndarray], dict[str, np.ndarray]]]) -> "Trace":
        """With more draws: pairs of a `wanted` report and the sampler's statistics."""
        reports, statistics = zip(*chunk, strict=True)
        new = _stacked(reports)
        values = np.concatenate([new.pop(PARAMETERS), new.pop(WATCHED)], axis=2)
        values = np.concatenate([self.values, values], axis=1) if self.draws else values
        latents, stride = _joined(self.latents, new), self.stride
        size = sum(array[:, 0].size for array in latents.values())
        while latents and _too_many(size, *next(iter(latents.values())).shape[:2]):
            latents, stride = {name: array[:, ::2].copy() for name, array in latents.items()}, 2 * stride
        return Trace(values, _joined(self.statistics, _stacked(statistics)), latents, stride)


def _too_many(values_a_draw: int, chains: int, draws: int) -> bool:
    """Whether every second one of these draws of the latent vectors should go."""
    return values_a_draw * draws > LATENT_VALUES and draws > 1 and chains * draws >= 2 * FEWEST_LATENT_DRAWS


def _stacked(draws: tuple[dict[str, np.ndarray], ...]) -> dict[str, np.ndarray]:
    names = dict.fromkeys(name for draw in draws for name in draw)
    return {name: np.stack([draw[name] for draw in draws if name in draw], axis=1) for name in names}


def _joined(old: dict[str, np.ndarray], new: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return old | {
        name: np.concatenate([old[name], a], axis=1) if name in old else a for name, a in new.items()
    }
