"""LibriSpeech: a thousand hours of English audiobooks."""
