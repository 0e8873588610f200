"""Label Studio's own notation. Percentages and its run-length code go no further than this package."""
