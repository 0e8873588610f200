"""ALSS-YOLO-Seg (He et al.), for banana plantations in UAV imagery."""
