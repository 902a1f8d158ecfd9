"""Fitting: the one loop for all networks, and the calibration of classical methods."""
