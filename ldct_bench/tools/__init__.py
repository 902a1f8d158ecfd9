"""What the commands other than `run` do, callable from Python."""
