"""A speech recognizer to start from."""
