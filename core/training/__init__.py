"""What runs a Brain. `loop` imports `state`, which imports `step`, and never the other way."""
