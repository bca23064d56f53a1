"""Training speed beside SpeechBrain and a bare loop. See `__main__`."""
