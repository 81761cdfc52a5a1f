"""The block sampler's acceptance rates, which a fit keeps among its statistics."""

from jaxsurv.draws import Draws

_PREFIX = "acceptance_rate_"
_SLASH = "\N{DIVISION SLASH}"  # a saved fit would read "/" as a path


def statistic_name(block: str) -> str:
    return _PREFIX + block.replace("/", _SLASH)


def block_rates(draws: Draws) -> dict[str, float]:
    """The mean acceptance probability of each Metropolis block; empty for the other samplers."""
    return {
        name.removeprefix(_PREFIX).replace(_SLASH, "/"): float(rates.mean())
        for name, rates in draws.statistics.items()
        if name.startswith(_PREFIX)
    }
