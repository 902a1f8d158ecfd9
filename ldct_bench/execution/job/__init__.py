"""What happens inside a job's process: the fit, and then the denoising of the test slices."""
