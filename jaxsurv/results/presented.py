"""What a fit shows of itself."""


class Presented:
    """The figures and the report of a `Fit`."""
