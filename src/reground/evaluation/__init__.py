"""The papers' benchmarks and metrics, for layouts, detections and generated images."""
