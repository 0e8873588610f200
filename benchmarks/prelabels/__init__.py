"""What pre-labels are worth on any COCO dataset: `python -m benchmarks.prelabels TRAIN TEST`."""
