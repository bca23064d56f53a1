"""Any corpus of clean speech, mixed with recorded noise and reverberation."""
