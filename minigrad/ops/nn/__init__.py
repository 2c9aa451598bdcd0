"""The ops behind layers: convolution, pooling, normalisation and losses."""
