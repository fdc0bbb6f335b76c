"""Where a call runs: each kind of array, with its memory, its streams and its kernels."""
