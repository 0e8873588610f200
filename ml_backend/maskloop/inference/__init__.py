"""Putting models to work: on prompts, and on folders and videos."""
