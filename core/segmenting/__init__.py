"""Cutting long recordings into utterances: by their text, or where a detector finds speech."""
