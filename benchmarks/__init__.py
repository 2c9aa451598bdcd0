"""minigrad beside PyTorch, JAX and HIPS autograd. Run `python -m benchmarks --help`."""
