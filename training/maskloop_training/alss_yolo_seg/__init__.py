"""Training ALSS-YOLO-Seg."""
