"""How CUDA kernels are written, compiled, cached and launched."""
