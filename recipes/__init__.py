"""One folder a corpus: its preparation, a script a task, and their settings."""
