"""Training, evaluation and deployment of the three segmenters."""
