"""The model as the paper writes it, with Z and W explicit: for its own sampler, NUTS and research code."""
