"""A transducer's predictor, its joiner and its loss."""
