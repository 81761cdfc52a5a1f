"""From a table to checked arrays. Nothing here imports JAX."""
