"""A small synthetic corpus of spoken digit strings, on which every template runs at once."""

from pathlib import Path

__all__ = ["FOLDER"]

FOLDER = Path(__file__).parent
