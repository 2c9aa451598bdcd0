"""The built-in ops, one file per family, each op with its forward, backward, shape and cost."""
