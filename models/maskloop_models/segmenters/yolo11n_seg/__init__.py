"""The improved YOLO11n-seg for impurities in harvested sugarcane."""
