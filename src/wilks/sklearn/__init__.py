"""A regressor and a classifier for scikit-learn. They need the extra ``wilks[sklearn]``."""

from wilks.sklearn.estimators import Classifier, Regressor
from wilks.sklearn.inputs import InputError

__all__ = ["Classifier", "InputError", "Regressor"]
