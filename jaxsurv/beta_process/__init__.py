"""Proportional hazards under a beta-process prior (De Blasi & Hjort 2005)."""
