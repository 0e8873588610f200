"""Instances, geometry, image reading, dataset formats and metrics. Nothing here needs torch."""
