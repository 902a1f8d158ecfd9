"""What every layer uses: scans, settings, errors, progress, files and threads."""
