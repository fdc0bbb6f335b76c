"""From the outputs of a network to detections."""
