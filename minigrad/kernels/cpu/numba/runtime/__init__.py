"""What compiled kernels are written with: `@kernel`, its cache, its threads and its vectors."""
