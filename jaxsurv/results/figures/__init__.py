"""The figures behind `fit.plot`. Matplotlib is imported when the first one is drawn."""
