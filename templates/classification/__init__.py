"""A classifier of recordings to start from."""
