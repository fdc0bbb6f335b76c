"""How CPU kernels are written, compiled, cached and launched."""
