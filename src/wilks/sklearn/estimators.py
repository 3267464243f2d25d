"""The estimators."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import wilks.sklearn.inputs as inputs
from wilks.api import fit
from wilks.arrays import TINY, Array
from wilks.errors import (
    DataError,
    FormulaError,
    IdentificationError,
    UnsupportedError,
    format_names,
    warn_user,
)
from wilks.formula.checks.missing_codes import count_nines
from wilks.formula.parser import MissingCodes, parse_formula
from wilks.formula.tokens import quote, tokenize
from wilks.losses.binomial import Binomial
from wilks.losses.categorical import CategoricalFamily
from wilks.losses.family import Family
from wilks.losses.multiple import MultiPredictorFamily
from wilks.losses.registry import resolve_family
from wilks.result import Fit


# scikit-learn reads the parameters from the generated __init__, and supplies the repr.
@dataclass(eq=False, repr=False)
class _WilksEstimator(BaseEstimator):
    formula: str | None = None
    _: KW_ONLY
    weights: str = "auto"
    missing: MissingCodes = None
    start: Mapping[str, Any] | None = None
    bounds: Mapping[str, Any] | None = None
    functions: Mapping[str, Callable[..., Any]] | None = None

    def _fit(
        self, table: Any, y: Array, family: str | Family, weight: Array | None, cluster: Any
    ) -> None:
        if isinstance(resolve_family(family), CategoricalFamily):
            raise UnsupportedError(
                "An ordinal or multinomial model predicts a probability for each level, which this "
                "estimator cannot return. Use wilks.fit."
            )
        columns, response = self._name_columns(table), "y"
        while response in columns or response in (self.start or ()):
            response += "_"
        options = {key: getattr(self, key) for key in ("missing", "start", "bounds", "functions")}
        options[inputs.get_weight_option(self.weights, weight)] = weight
        options["cluster"] = inputs.remove_index(cluster)

        def fit_terms(terms: str) -> Fit:
            return fit(f"{response} ~ {terms}", columns | {response: y}, family=family, **options)

        self._linear_model: tuple[float, Array, Family] | None = None
        if self.formula is not None:
            if any(token.text == "~" for token in tokenize(self.formula)):
                raise FormulaError(
                    "Give only what follows '~', as in 'x0 + s(x1)'. y is the response."
                )
            self.fit_ = fit_terms(self.formula)
            return
        try:
            self.fit_ = fit_terms(_join_terms(columns))
        except IdentificationError:
            # Encoders make such columns routinely, and a fold can lose a rare dummy.
            if not (aliased := inputs.find_aliased_features(columns, weight)):
                raise
            names = format_names(aliased)
            warn_user(f"{names} left out: constant, or determined by earlier columns.")
            self.fit_ = fit_terms(_join_terms(name for name in columns if name not in aliased))
        has_one_predictor = not isinstance(resolve_family(family), MultiPredictorFamily)
        if isinstance(table, np.ndarray) and self.missing is None and has_one_predictor:
            params = self.fit_.uncorrected_params.to_dict()
            slopes = np.array([params.get(name, 0.0) for name in columns])
            self._linear_model = params["Intercept"], slopes, resolve_family(family)

    def _validate_table(self, X: Any, *, fitting: bool) -> Any:
        """A data frame keeps its types. So does an array whose labels the formula may use."""
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            validate_data(self, X, reset=fitting, skip_check_array=True)
            return nw.maybe_reset_index(frame)
        min_samples = 2 if fitting else 1
        dtype = float if self.formula is None else None
        return validate_data(self, X, reset=fitting, dtype=dtype, ensure_min_samples=min_samples)

    def _name_columns(self, table: Any) -> dict[str, Any]:
        """Columns without names are x0, x1, and so on."""
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(table.shape[1])])
        columns = dict(zip(names, inputs.split_columns(table), strict=True))
        if isinstance(table, np.ndarray) and table.dtype.kind not in "iuf":
            formula = parse_formula(f"~ {self.formula}", frozenset())
            formula = formula.with_columns(list(names)) if formula.has_dot else formula
            columns |= {n: columns[n].astype(float) for n in formula.value_names & columns.keys()}
        return columns

    def _predict_mean(self, X: Any) -> Array:
        check_is_fitted(self, "fit_")
        with inputs.translate_input_errors():
            table = self._validate_table(X, fitting=False)
            if self._linear_model and isinstance(table, np.ndarray) and not _has_nines(table):
                # Splitting an array into columns would cost many times this product.
                intercept, slopes, family = self._linear_model
                with np.errstate(over="ignore"):
                    return family.mean(table @ slopes + intercept)
            mean = self.fit_.predict(self._name_columns(table)).to_numpy(copy=True)
            if np.isnan(mean).any():
                raise DataError(
                    f"{np.isnan(mean).sum()} rows of X have a missing value (NaN) in a column that "
                    "the model uses. Impute them, as SimpleImputer does, or remove them."
                )
        return mean


def _has_nines(table: np.ndarray) -> bool:
    """Whether an extreme of any column may be a missing-value code, which `Fit.predict` checks."""
    if table.flags.c_contiguous and len(table) >= 4096:
        # NumPy reduces long rows many times faster than short ones.
        blocks = table[len(table) % 256 :].reshape(-1, 256, table.shape[1])
        table = np.vstack([table[:256], blocks.min(axis=0), blocks.max(axis=0)])
    return any(map(count_nines, [*table.min(axis=0), *table.max(axis=0)]))


def _join_terms(names: Iterable[str]) -> str:
    return " + ".join(quote(name, "`") for name in names) or "1"


@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(RegressorMixin, _WilksEstimator):
    """`wilks.fit` as a scikit-learn regressor.

    Parameters
    ----------
    formula : str, optional
        What follows ``~``, in a data frame's column names, or in ``x0``, ``x1``, ... for an array.
        By default every column enters linearly, except those that earlier ones determine.
    family : str or family object
    weights : {"auto", "frequency", "variance", "sampling"}
        What ``sample_weight`` means. "auto" takes whole numbers as frequencies, which is
        scikit-learn's convention, and others as sampling weights.
    missing, start, bounds, functions
        As in `wilks.fit`.

    Attributes
    ----------
    fit_ : wilks.Fit
        With the table, the figures and the rest.

    Examples
    --------
    >>> import wilks
    >>> from wilks.sklearn import Regressor
    >>> air = wilks.datasets.airquality().dropna()
    >>> model = Regressor("Wind + s(Temp)").fit(air[["Wind", "Temp"]], air["Ozone"])
    >>> model.fit_.table().index.tolist()
    ['Intercept', 'Wind']
    """

    family: str | Family = "gaussian"

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, *, cluster: Any = None
    ) -> Self:
        """Fit the model. Each column of ``cluster`` labels groups of possibly dependent rows."""
        with inputs.translate_input_errors():
            table = self._validate_table(X, fitting=True)
            response = inputs.validate_response(y, table, float)
            weight = inputs.validate_weights(sample_weight, len(table))
            self._fit(table, response, self.family, weight, cluster)
        return self

    def predict(self, X: Any) -> Array:
        """The fitted mean of each row, or its quantile under the quantile family."""
        return self._predict_mean(X)


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, _WilksEstimator):
    """Binomial regression as a scikit-learn classifier of two classes.

    Parameters
    ----------
    link : str
        As in `wilks.Binomial`.
    formula, weights, missing, start, bounds, functions
        As in `Regressor`.

    Attributes
    ----------
    classes_ : array
        The two labels, sorted. The model is of the second one's probability.
    fit_ : wilks.Fit

    Examples
    --------
    >>> import wilks
    >>> from wilks.sklearn import Classifier
    >>> air = wilks.datasets.airquality().dropna()
    >>> model = Classifier("Wind + Temp").fit(air[["Wind", "Temp"]], air["Ozone"] > 40)
    >>> model.predict(air[["Wind", "Temp"]].head(2)).tolist()
    [False, False]
    """

    link: str = "logit"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, *, cluster: Any = None
    ) -> Self:
        """Fit the model. Each column of ``cluster`` labels groups of possibly dependent rows."""
        with inputs.translate_input_errors():
            table = self._validate_table(X, fitting=True)
            labels = inputs.validate_response(y, table, None)
            check_classification_targets(labels)
            classes = np.unique(labels)
            if len(classes) > 2:
                raise DataError(
                    f"Only binary classification is supported. y has {len(classes)} classes, so "
                    "wrap the classifier in sklearn.multiclass.OneVsRestClassifier."
                )
            weight = inputs.validate_weights(sample_weight, len(table))
            event = (labels == classes[-1]).astype(float)
            if np.ptp(event if weight is None else event[weight > 0]) == 0:
                raise DataError("y has only one class in the rows used. Give rows of both.")
            self._fit(table, event, Binomial(link=self.link), weight, cluster)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of each of ``classes_``."""
        probability = self._predict_mean(X)
        return np.column_stack([1 - probability, probability])

    def decision_function(self, X: Any) -> Array:
        """The log odds of the second class, held within the range that a probability resolves."""
        return logit(np.clip(self._predict_mean(X), TINY, 1 - 2**-53))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's more probable class."""
        is_event = self._predict_mean(X) > 0.5
        return self.classes_[is_event.astype(int)]
