"""Plumbing that knows nothing of speech or training."""
