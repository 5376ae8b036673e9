"""A real TensorBoard, started on demand and reached through our own port."""
