"""Separating two speakers: a task of its own, outside core."""
