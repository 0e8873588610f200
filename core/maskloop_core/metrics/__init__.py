"""How well predicted objects match true ones, and which of them to show."""
