"""All that is particular to an NVIDIA card: a Target that writes CUDA C, and ways to run it.

- `target` chooses how sums, products and scatters are cut up; `tiles` sizes a product's tiles.
- `codegen` writes each loop as a device function, on the building blocks in `blocks.cuh`.
- `launches` makes a kernel of each wave of loops, which `driver` compiles.
- `program` runs a jitted step as a CUDA graph, and `alone` runs one op's formula.
- `coordinates` is one-argument `where`.
"""
