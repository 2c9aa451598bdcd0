"""The training loop, and the files that keep its results."""
