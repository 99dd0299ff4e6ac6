"""From frames to training batches: cropping, flipping, hiding points."""
