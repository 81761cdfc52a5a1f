"""Where a fit runs: how many chains, on which devices, with which compiler options."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

LARGE = 20_000  # rows, above which the arithmetic outweighs compilation and launches


@dataclass(frozen=True)
class Plan:
    devices: tuple[Any, ...]
    chains: int
    large: bool

    @classmethod
    def choose(cls, rows: int, chains: int | None = None) -> "Plan":
        device = jax.config.jax_default_device or jax.devices()[0]
        device = jax.devices(device)[0] if isinstance(device, str) else device
        large = rows > LARGE
        if chains is None:
            # R-hat needs a few hundred draws from every chain, so more chains help only where they are free.
            chains = 4 if device.platform == "cpu" else 16 if large else 64
        return cls((device,), chains, large)

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def arrays(self) -> ModuleType:
        """The library for set-up's dense algebra. On a CPU, NumPy is as fast and compiles nothing."""
        return np if self.on_cpu else jnp

    @property
    def compiler_options(self) -> tuple[tuple[str, Any], ...]:
        if self.on_cpu:
            import os, json

            return tuple(json.loads(os.environ.get("OPTS", "{}")).items())
        # Autotuning takes longer than a whole small fit, but makes a large one's steps several times faster.
        return () if self.large else (("xla_gpu_autotune_level", 0), ("xla_gpu_enable_triton_gemm", False))

    @property
    def block_rows(self) -> int:
        import os

        return int(os.environ.get("B", 4096))

    def by_row(self, tree: Any) -> Any:
        return jax.device_put(tree, self.devices[0])

    def shared(self, tree: Any) -> Any:
        return jax.device_put(tree, self.devices[0])

    def by_chain(self, tree: Any) -> Any:
        return jax.device_put(tree, self.devices[0])

    def fetch(self, tree: Any) -> Any:
        return jax.device_get(tree)

    def side_by_side(self, calls: Sequence[Callable[[], Any]]) -> None:
        """Make `calls` in threads. XLA compiles on one core, and releases Python's lock while it does."""

        def call(function: Callable[[], Any]) -> None:
            with jax.enable_x64(True):  # the setting is per thread
                function()

        with ThreadPoolExecutor(len(calls)) as pool:
            list(pool.map(call, calls))
