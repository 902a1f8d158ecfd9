"""Weights that come from outside a run folder or leave one: finding, importing and passing them on."""
