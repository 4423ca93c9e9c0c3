"""Models as files. docs/saving.md defines the format, which every later release must still open."""

from jaxsvm._storage.libsvm import export_libsvm
from jaxsvm._storage.models import load, save

__all__ = ["export_libsvm", "load", "save"]
