"""The stages that `run`, `evaluate` and `tune` share: models and data, jobs, and then scores and reports."""
