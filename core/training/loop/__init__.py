"""Fitting and evaluation: the order of stages and steps, and what is due between them."""
