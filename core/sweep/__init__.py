"""Runs one recipe with many settings, each as an ordinary run in a folder of its own."""
