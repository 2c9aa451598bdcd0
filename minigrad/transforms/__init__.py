"""Functions of functions: derivatives, vmap, and staging a function into a Graph."""
