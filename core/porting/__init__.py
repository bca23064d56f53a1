"""Running what was written for SpeechBrain. Nothing here imports it before the user has."""
