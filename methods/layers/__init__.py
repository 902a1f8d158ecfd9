"""Layers and transforms that methods share, or that would crowd a method's file."""
