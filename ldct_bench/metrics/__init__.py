"""Pure functions: image scores, noise and paired statistics."""
