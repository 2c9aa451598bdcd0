"""`mg.jit`: from a Graph to one fused native program.

The passes, in the order in which they run:

- `lowering/` rewrites each op in a few primitives, as `expr`, `views` and `products` define them.
  That drops repeated work, and folds views into strides.
- `fusion` drops dead work, and gathers the rest into loops.
- `memory` gives each array a place in one block.
- `codegen/` writes LLVM for each loop, and `launches` lists them in a table.
- `program` runs that table, and the `callbacks` for ops that have no compiled form.

`runtime/` decides when a program may stand in for the Python function.
"""

from minigrad.compiler.runtime.jitted import jit

__all__ = ["jit"]
