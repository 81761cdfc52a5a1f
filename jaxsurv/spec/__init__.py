"""What the user asked for, as plain data. Nothing here imports JAX."""
