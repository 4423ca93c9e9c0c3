"""The machines as scikit-learn estimators, with its parameters, defaults and fitted attributes.

>>> from jaxsvm.sklearn import SVC
>>> SVC(kernel="linear").fit([[0.0], [1.0]], ["a", "b"]).predict([[0.9]])
array(['b'], dtype='<U1')
"""

try:
    import sklearn as _  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "sklearn":
        raise
    raise ImportError(
        'jaxsvm.sklearn needs scikit-learn. In a clone of jaxsvm, run: pip install ".[sklearn]"'
    ) from error

from jaxsvm.sklearn._classifiers import SVC, NuSVC
from jaxsvm.sklearn._detectors import SVDD, OneClassSVM
from jaxsvm.sklearn._regressors import SVR, NuSVR
from jaxsvm.sklearn._ridge import KernelRidge

__all__ = ["SVC", "SVDD", "SVR", "KernelRidge", "NuSVC", "NuSVR", "OneClassSVM"]
