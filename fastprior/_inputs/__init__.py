"""What users pass: arrays, batches, metrics and thresholds."""
