"""What a method derives from: `Denoiser`, `Network` and `Tuned`."""
