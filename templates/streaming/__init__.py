"""A streaming speech recognizer to start from."""
