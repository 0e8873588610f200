"""Training the improved YOLO11n-seg."""
