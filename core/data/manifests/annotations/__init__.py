"""Subtitles and other time-aligned annotations, read as manifests with a row for each span."""
