"""CT physics: the fan beam, phantoms, noise insertion, NPS, TTF and model observers."""
