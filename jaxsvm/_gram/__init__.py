"""Kernel blocks and tiled products. No other layer forms a kernel value."""
