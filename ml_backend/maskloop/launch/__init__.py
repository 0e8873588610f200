"""Running Label Studio, the backend and a worker as child processes."""
