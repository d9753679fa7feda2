"""Detection data sets: scenes from annotations or from chance, and verified images from scenes."""
