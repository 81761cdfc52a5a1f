"""The model's blocks: each one's log-density, and the coordinates in which the engine samples it."""
