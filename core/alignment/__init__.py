"""Forced alignment of a long recording with a text that may be incomplete, or partly unspoken."""
