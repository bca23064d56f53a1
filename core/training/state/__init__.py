"""The state of a run: finding it, saving it, resuming it, and noticing what has changed."""
