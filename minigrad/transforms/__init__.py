"""Functions of functions: derivatives, and staging a function into a Graph."""
