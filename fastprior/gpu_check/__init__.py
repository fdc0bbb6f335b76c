"""`python -m fastprior.gpu_check`: CUDA against the CPU, and timed beside torchvision."""
