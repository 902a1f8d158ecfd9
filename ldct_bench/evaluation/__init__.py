"""From a run's stored outputs to scores, physics, ratings and reports."""
