"""The section on lesions and physics."""
