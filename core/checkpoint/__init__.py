"""Checkpoints: folders of safetensors and JSON, saved and loaded by all ranks together."""
