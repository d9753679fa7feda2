"""Detection data sets: scenes from annotations or at random, and verified images from scenes."""
