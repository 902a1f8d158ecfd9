"""Task-based image quality: noise, sharpness, HU and the detection of faint lesions. See docs/physics.md."""
