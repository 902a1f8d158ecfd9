"""Inference with the subject as the unit."""
