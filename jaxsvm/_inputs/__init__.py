"""From what users hold to checked arrays, labels and kernels."""
