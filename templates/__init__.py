"""Commented starting points that `motet new` copies out."""
