"""What users pass: checks, arrays, batches, devices and optional dependencies."""
