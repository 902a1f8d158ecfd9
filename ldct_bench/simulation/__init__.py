"""Fan-beam CT: phantoms, projection, noise and reconstruction."""
