"""The Label Studio backend, the labelling loop and the command line."""
