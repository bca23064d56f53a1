"""A speech enhancer to start from."""
