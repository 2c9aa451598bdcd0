"""When a program may stand in for a Python function, and how it leaves the same state."""
