"""Masks, polygons and run-length codes. Nothing here reads or writes a file."""
