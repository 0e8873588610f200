"""Training the improved DeepLabv3+."""
