"""Bastos & Gamerman's dynamic spatial frailty model."""
