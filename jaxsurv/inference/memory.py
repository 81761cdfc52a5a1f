"""What a model needs, in bytes, and what a device has."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from jaxsurv.errors import InputError

LIMIT_VARIABLE = "JAXSURV_MEMORY_GB"
_USABLE = 0.8


class Needs(NamedTuple):
    """An estimate, made before anything is compiled."""

    rows: int
    row_data: float  # for each row, on the device that holds it
    row_work: float  # for each row of a block, in each chain that is being moved
    shared: float  # on every device
    chain_state: float  # for each chain
    chain_work: float  # for each chain that is being moved
    draw: float  # on the host, for each draw of each chain
    host: float = 0  # on the host, for all else

    def held(self, shards: int, chains: int) -> float:
        """On a device with one shard of the rows and this many chains, between steps."""
        return self.shared + self.rows * self.row_data / shards + chains * self.chain_state

    def on_host(self, chains: int, draws: int) -> float:
        """Joining chunks and diagnosing them hold a few copies of the draws at once."""
        return self.host + 3 * self.draw * chains * draws


def capacity(device: Any) -> float:
    """The bytes that a fit may use on `device`. It ignores other programs, so that plans are repeatable."""
    if limit := os.environ.get(LIMIT_VARIABLE):
        try:
            return float(limit) * 1e9
        except ValueError:
            raise InputError(f"{LIMIT_VARIABLE} must be a number of gigabytes, not {limit!r}.") from None
    return _USABLE * ((device.memory_stats() or {}).get("bytes_limit") or host_memory())


def host_memory() -> float:
    sizes = []
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError):  # the limits of a container or a SLURM job, at any level above this process
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):
                sizes.append(int(("/sys/fs/cgroup" / level / "memory.max").read_text()))
    return float(min(sizes, default=16e9))
