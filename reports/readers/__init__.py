"""The section on the reader study."""
