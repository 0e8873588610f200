"""Detectors that find the boxes with which SAM2 is prompted. All follow `interface.Detector`."""
