"""Ends a job that has a stuck step or a lost rank, and says which."""
