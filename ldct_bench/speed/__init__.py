"""Faster ways to the same answer: for convolutions, for whole modules, and for memory."""
