"""Training, evaluating and deploying the segmenters."""
