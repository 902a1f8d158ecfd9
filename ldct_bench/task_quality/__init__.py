"""Task-based image quality of fitted methods, on phantoms and on anatomy."""
