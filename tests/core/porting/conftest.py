import os

# These tests import SpeechBrain while they are collected. It would turn TF32 on for all others.
os.environ.setdefault("SB_DISABLE_QUIRKS", "allow_tf32,disable_jit_profiling")
