"""One update: the backward pass, the sum over the ranks, and the optimizer's step."""
