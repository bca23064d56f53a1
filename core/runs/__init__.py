"""A run's output folder: its lock, status and records, and reading them back."""
