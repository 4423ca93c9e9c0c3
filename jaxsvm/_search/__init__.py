"""Choosing settings by many fits: grids with cross-validation, and gradient descent."""
