"""From array expressions to fused loops, for a Target. It knows no op, layer, optimiser or device.

In the order in which it works:

- `expr`, `views` and `products` define the few primitives. `functions`, `arrays` and `windows`
  write NumPy's functions, convolution and pooling in them, so that an op's formula runs on Exprs.
- `draws` writes NumPy's uniform random numbers in them.
- `fusion` drops dead work, and gathers the rest into `loops`.
- `waves` groups the loops that may run at once.
- `memory` gives each array a place in one block.
- `schedule` runs those passes, and a `target` turns their result into a program for its device.
"""
