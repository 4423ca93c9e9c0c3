"""Exact kernel machines in JAX, on the GPU where there is one and on the CPU otherwise.

>>> jaxsvm.fit([[0.0], [1.0]], ["a", "b"], kernel="poly", p=3).predict([[0.9]])
array(['b'], dtype='<U1')
"""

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
from jaxsvm._search.tune import Tuned, tune
from jaxsvm._solver.report import ConvergenceWarning, Report, Status
from jaxsvm._storage import export_libsvm, load, save
