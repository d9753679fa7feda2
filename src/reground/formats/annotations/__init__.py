"""Object annotations in COCO, YOLO, Pascal VOC or LabelMe format. None of them needs its images."""
