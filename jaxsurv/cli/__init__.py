"""The `jaxsurv` command. It exits with 0 when converged, 2 for bad input and 3 when unconverged."""

from jaxsurv.cli.commands import main

__all__ = ["main"]
