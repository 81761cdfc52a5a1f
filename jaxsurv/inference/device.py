"""Where a fit runs: how many chains, on which devices, in what pieces, with which compiler options."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsurv.errors import InputError
from jaxsurv.inference.memory import LIMIT_VARIABLE, Needs, capacity, host_memory
from jaxsurv.numerics.blockwise import Blocks

LARGE = 20_000  # rows, above which the arithmetic outweighs compilation and launches
_SMALLEST_BLOCK = 256
_CACHED_WORK = 2.2e7  # bytes of work in a block: enough to share among cores, and still in a CPU's last cache
_LARGEST_WORK = 4e9  # and enough to fill a GPU
_TYPICAL_DRAWS = 500
_QUICK_ON_CPU = (("xla_cpu_use_fusion_emitters", False),)
_QUICK_ON_GPU = (("xla_gpu_autotune_level", 0), ("xla_gpu_enable_triton_gemm", False))


@dataclass(frozen=True)
class Plan:
    """Devices form a grid: chains are spread along its first axis and rows along its second."""

    devices: tuple[Any, ...]
    shards: int
    chains: int
    chains_at_once: int
    block_rows: int
    large: bool

    @classmethod
    def choose(cls, needs: Needs, chains: int | None = None, draws: int | None = None) -> "Plan":
        """Spread chains over the devices where the data fit on one, and rows where they do not."""
        devices, large = _devices(), needs.rows > LARGE
        on_cpu, room = runs_on_cpu(), _room(devices)
        if not (large or on_cpu or jax.process_count() > 1 or (chains or 0) > 1024):
            devices = devices[:1]
        # R-hat needs a few hundred draws from every chain, so more chains help only where they are free.
        counts = [chains] if chains else [4] if on_cpu else [16, 8, 4] if large else [64, 16, 4]
        least = np.inf
        for count in counts:
            for shards in (k for k in range(1, len(devices) + 1) if len(devices) % k == 0):
                groups = len(devices) // shards
                if chains and chains % groups:
                    continue
                each = -(-count // groups)
                held = needs.held(shards, each)
                one_chain = needs.chain_work + _SMALLEST_BLOCK * needs.row_work
                # Chains that are spread over devices move together.
                least = min(least, held + one_chain * (each if groups > 1 else 1))
                at_once = int(min(each, (room - held) // one_chain))
                if at_once < (each if groups > 1 else 1):
                    continue
                at_once = max(k for k in range(1, at_once + 1) if each % k == 0)
                work = min(
                    room - held - at_once * needs.chain_work, _CACHED_WORK if on_cpu else _LARGEST_WORK
                )
                block_rows = max(int(work / (at_once * needs.row_work)), _SMALLEST_BLOCK)
                _check_host(needs, each * groups, draws)
                return cls(devices, shards, each * groups, at_once * groups, block_rows, large)
        raise InputError(
            f"The model needs at least {least / 1e9:.3g} GB on each device, and {room / 1e9:.3g} GB can be "
            f"used. Use fewer chains, covariates or intervals, add devices, or set {LIMIT_VARIABLE} if there "
            "is more."
        )

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def description(self) -> str:
        kind = self.devices[0].device_kind
        return kind if len(self.devices) == 1 else f"{len(self.devices)} x {kind}"

    @property
    def arrays(self) -> ModuleType:
        """The library for set-up's dense algebra. On a CPU, NumPy is as fast and compiles nothing."""
        return np if self.on_cpu or jax.process_count() > 1 else jnp

    @property
    def compiler_options(self) -> tuple[tuple[str, Any], ...]:
        """Options that cut compilation, which is much of a small fit's time, at some cost to each step."""
        return () if self.large else _QUICK_ON_CPU if self.on_cpu else _QUICK_ON_GPU

    def holds(self, needs: Needs) -> bool:
        """Whether this plan also has room for a model that has grown to `needs`."""
        return self.bytes_used(needs) <= _room(self.devices) and needs.host <= host_memory()

    def bytes_used(self, needs: Needs) -> float:
        """On each device."""
        groups = len(self.devices) // self.shards
        work = self.chains_at_once // groups * (needs.chain_work + self.block_rows * needs.row_work)
        return needs.held(self.shards, self.chains // groups) + work

    def jit(self, function: Callable[..., Any], *static: str) -> Any:
        return _jit(function, static, self.compiler_options)

    @cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.reshape(self.devices, (-1, self.shards)), ("chains", "rows"))

    def _put(self, tree: Any, *axes: str) -> Any:
        if len(self.devices) == 1:
            return jax.device_put(tree, self.devices[0])
        sharding = NamedSharding(self._mesh, PartitionSpec(*axes))

        def put(leaf: Any) -> Any:
            if isinstance(leaf, jax.Array):
                return jax.device_put(leaf, sharding)
            # `device_put` would gather every host's whole copy onto each device, to compare them.
            return jax.make_array_from_callback(np.shape(leaf), sharding, np.asarray(leaf).__getitem__)

        return jax.tree.map(put, tree)

    def shared(self, tree: Any) -> Any:
        """Copy to every device, but deal any `Blocks` out by shard."""

        def is_data(node: Any) -> bool:
            return isinstance(node, Blocks)

        return jax.tree.map(lambda node: self._put(node, *["rows"] * is_data(node)), tree, is_leaf=is_data)

    def by_chain(self, tree: Any) -> Any:
        return self._put(tree, "chains")

    def fetch(self, tree: Any) -> Any:
        """Whole NumPy arrays, on every host."""

        def whole(leaf: Any) -> Any:
            spread = isinstance(leaf, jax.Array) and not leaf.is_fully_addressable
            return multihost_utils.process_allgather(leaf, tiled=True) if spread else leaf

        return jax.device_get(jax.tree.map(whole, tree) if jax.process_count() > 1 else tree)

    def side_by_side(self, calls: Sequence[Callable[[], Any]]) -> None:
        """Make `calls` in threads. XLA compiles on one core, and releases Python's lock while it does."""

        def call(function: Callable[[], Any]) -> None:
            with jax.enable_x64(True):  # the setting is per thread
                function()

        # Several devices must see their work in one order.
        with ThreadPoolExecutor(len(calls) if len(self.devices) == 1 else 1) as pool:
            list(pool.map(call, calls))


@cache
def _jit(function: Callable[..., Any], static: tuple[str, ...], options: tuple[tuple[str, Any], ...]) -> Any:
    known = {name: value for name, value in options if _is_known(name, value)}
    return jax.jit(function, static_argnames=static, compiler_options=known)


@cache
def _is_known(option: str, value: Any) -> bool:
    """XLA's options come and go between releases, and none of ours changes a result."""
    try:
        jax.jit(lambda: 0, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def runs_on_cpu() -> bool:
    return _devices()[0].platform == "cpu"


def leads() -> bool:
    """Whether this is the process that writes files, when there are several."""
    return jax.process_index() == 0


def agreed(value: int) -> int:
    """The leading process's `value`."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.broadcast_one_to_all(np.int64(value)))


def _room(devices: tuple[Any, ...]) -> float:
    return capacity(jax.local_devices(backend=devices[0].platform)[0])


def _devices() -> tuple[Any, ...]:
    chosen = jax.default_device.value
    return tuple(jax.devices(chosen)) if chosen is None or isinstance(chosen, str) else (chosen,)


def _check_host(needs: Needs, chains: int, draws: int | None) -> None:
    total = needs.on_host(chains, draws or min(_TYPICAL_DRAWS, 50_000 // chains + 25))
    if total > host_memory():
        kept = total - needs.host
        raise InputError(
            f"The draws would take {kept / 1e9:.3g} GB and the rest {needs.host / 1e9:.3g} GB, and this "
            f"machine has {host_memory() / 1e9:.3g} GB. Use fewer chains, draws, intervals or `tv()` terms."
        )
