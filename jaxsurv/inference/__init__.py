"""Samplers and the rule that stops them. They see log-densities and pytrees, never a model."""
