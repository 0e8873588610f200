"""The improved DeepLabv3+ for banana crowns."""
