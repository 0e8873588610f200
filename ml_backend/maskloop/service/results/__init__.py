"""What labelling a whole project found, and the survey that says how far to trust it."""
