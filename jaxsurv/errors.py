"""The package's exceptions and warnings."""


class InputError(ValueError):
    """The data, formula, prior or option cannot be used. The message names the cause and the remedy."""


class ConvergenceWarning(UserWarning):
    """A result comes from a fit that stopped before it converged."""
