"""Each form of manifest has a reader, and `standard.py` makes one kind of table of them."""
