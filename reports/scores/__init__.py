"""The tables, charts and findings of a run's scores and costs."""
