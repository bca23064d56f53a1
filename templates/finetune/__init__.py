"""Fine-tuning a pretrained recognizer."""
