"""The section on what PSNR does not show: lesions, noise, texture, HU, hallucination and radiomics."""
