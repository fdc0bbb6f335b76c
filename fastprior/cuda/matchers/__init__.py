"""Each file launches the kernels of one kind of rule. The last of them also writes the targets."""
