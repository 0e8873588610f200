"""What the loop is doing and what has gone wrong, since Label Studio shows neither."""
