"""Data sets that anyone may download: what they hold, the bucket that they lie in, and their folder on disk."""
