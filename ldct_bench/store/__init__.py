"""The run folder: the only thing that jobs write and reports read."""
