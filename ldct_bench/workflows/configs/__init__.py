"""From flags and config files to the settings of a command."""
