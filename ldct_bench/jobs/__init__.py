"""Planning a run's jobs and carrying each out in a process of its own."""
