"""Exact kernel machines in JAX, on the GPU where there is one and on the CPU otherwise.

>>> jaxsvm.fit([[0.0], [1.0]], ["a", "b"], kernel="poly", p=3).predict([[0.9]])
array(['b'], dtype='<U1')
"""

import importlib
from types import ModuleType

from jaxsvm import kernels
from jaxsvm._machines.classification import fit
from jaxsvm._machines.enclosure import enclosing_ball, one_class
from jaxsvm._machines.matrices import gram, is_positive_semidefinite
from jaxsvm._machines.perceptron import perceptron
from jaxsvm._machines.regression import regress
from jaxsvm._machines.ridge import ridge
from jaxsvm._models.base import Model
from jaxsvm._models.classifier import Classifier
from jaxsvm._models.detector import Ball, OneClass
from jaxsvm._models.regressor import Regressor
from jaxsvm._search.result import Preprocessed, SweepResult
from jaxsvm._search.sweep import sweep
from jaxsvm._search.tune import tune
from jaxsvm._solver.report import ConvergenceWarning, Report, Status
from jaxsvm._storage import export_libsvm, load, save

__version__ = "0.1.0"
__all__ = [
    "Ball",
    "Classifier",
    "ConvergenceWarning",
    "Model",
    "OneClass",
    "Preprocessed",
    "Regressor",
    "Report",
    "Status",
    "SweepResult",
    "enclosing_ball",
    "export_libsvm",
    "fit",
    "gram",
    "is_positive_semidefinite",
    "kernels",
    "load",
    "one_class",
    "perceptron",
    "regress",
    "ridge",
    "save",
    "sweep",
    "tune",
]


def __getattr__(name: str) -> ModuleType:
    """`jaxsvm.plot` and `jaxsvm.sklearn` need extras, so they load on first use."""
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"jaxsvm.{name}")
    raise AttributeError(f"module 'jaxsvm' has no attribute {name!r}")
