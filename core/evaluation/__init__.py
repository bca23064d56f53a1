"""Scores an exported model on a manifest, as its run scored the test set."""
