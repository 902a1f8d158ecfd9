"""Jobs in processes of their own: on this machine, in SLURM or under torchrun."""
