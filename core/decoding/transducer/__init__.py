"""Greedy and beam search for transducers, RNN-T or TDT, with any predictor and joiner."""
