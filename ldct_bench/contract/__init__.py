"""What plugins implement, and the registry through which the engine finds them."""
