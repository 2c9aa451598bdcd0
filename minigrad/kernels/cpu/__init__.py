"""All that is particular to the CPU: its Target, its threads, and the hand-tuned kernels."""
