"""Orthomosaics: reading them by window, cutting them for the browser, and putting labels on the map."""
