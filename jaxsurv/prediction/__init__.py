"""Curves, fields and population averages from a fit's draws."""
