"""The fuzzer detects faults, and regression tests of those that it has found."""

import warnings

import numpy as np
import pytest

import wilks
from validation import fuzz
from wilks.storage import archive

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore::wilks.WilksWarning"),
]
MODEL = "y ~ x*u + g + s(`a b`, k=5)"


def loop_forever():
    while True:
        np.ones(1)


@pytest.mark.parametrize(
    ("call", "outcome"),
    [
        (lambda: {}[0], "KeyError"),
        (lambda: warnings.warn("", RuntimeWarning, stacklevel=1), "RuntimeWarning"),
        (loop_forever, "CaseTimeout"),
        (lambda: wilks.fit("y ~", {}), "refused"),
    ],
)
def test_fuzzer_distinguishes_faults_from_refusals(call, outcome):
    assert fuzz.run_case(call, 0.05 if call is loop_forever else 20)[0] == outcome


@pytest.mark.parametrize(
    "hypothesis",
    [
        "3 * 1e308 = Intercept, x = 3",
        "x:u = x, where(x:u, 1e308 * u, 0) = x",
        "Intercept^2 * x * 1e308 = x:u",
        "x:u / (1e308 + x) = 1e-320",
    ],
)
def test_hypothesis_beyond_floating_point_is_refused(hypothesis):
    with pytest.raises(wilks.WilksError):
        fuzz.get_cached_fit(MODEL).test(hypothesis)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ nl(a * u + round(b * x, flag))",
        "power(day, 30) ~ index(x, u, k=5)",
        "I(y * 1e-150) ~ x",
        "y ~ I(x * 1e300)",
        "y ~ x + kernel(u * 1e-75)",
        "y ~ nl(a * (b + 30 / 0)) + kernel(u)",
    ],
)
def test_formulas_that_are_refused(formula):
    with pytest.raises(wilks.WilksError):
        fuzz.use_formula(formula)


@pytest.mark.parametrize("keep_data", [False, True])
def test_file_whose_numbers_overflow(tmp_path, keep_data):
    document = archive.read_archive(fuzz.get_cached_fit(MODEL).save(tmp_path / "f", keep_data))
    for term in document["predictor"]["terms"]:
        term["weights"][:] = 1e308
    loaded = wilks.load(archive.write_archive(tmp_path / "f", document))
    assert not np.isfinite(loaded.predict(fuzz.get_table())).all()


def test_negative_variance_in_a_file_is_reported_as_corrupt(tmp_path):
    document = archive.read_archive(fuzz.get_cached_fit(MODEL).save(tmp_path / "f"))
    document["results"]["covariance"][0, 0] = -1
    with pytest.raises(archive.StorageError, match="variance is negative"):
        wilks.load(archive.write_archive(tmp_path / "f", document))


def test_hypothesis_whose_statistic_overflows_is_rejected():
    assert fuzz.get_cached_fit(MODEL).test("Intercept * u - 1e9 + g[T.q] = x:u").p_value < 1e-20


def test_profile_that_overflows_far_from_the_estimate():
    row = fuzz.use_formula("y ~ nl(a * b^((x + 30) / (b * u)))")[-1].iloc[0]
    assert row["lower"] < row["estimate"] < row["upper"]


@pytest.mark.parametrize(
    "terms", ["nl(a * (b * b)^(flag / 1e9))", "nl(a * maximum(2 * pi, b / u)) + kernel(`a b`)"]
)
def test_parameters_that_diverge_or_become_collinear_are_refused(terms):
    with pytest.raises(wilks.IdentificationError, match="'b'"):
        fuzz.use_formula(f"y ~ {terms}")


def test_function_with_poles_and_no_zero_has_an_interval():
    table = fuzz.get_cached_fit(MODEL).table(["Intercept", "gamma(Intercept)"])
    assert table["p_value"].between(0, 1).all()
    assert table["lower"].iloc[1] <= table["estimate"].iloc[1] <= table["upper"].iloc[1]


@pytest.mark.parametrize(
    "hypothesis",
    [
        "x = Intercept, ((Intercept - g[T.q]) >= 0) = u",
        "(gammaln(x:u) | (0 == x)) = x:u, x:u ^ Intercept + 1 = u",
    ],
)
def test_discontinuous_hypothesis_is_refused_in_few_steps(hypothesis):
    fit = fuzz.get_cached_fit(MODEL)
    assert fuzz.run_case(lambda: fit.test(hypothesis, method="profile"), 15)[0] == "refused"


@pytest.mark.parametrize("target", ["g[T.q] - 2 * [2]", "x * c(1)", "x + [1, 2]"])
def test_list_in_a_target_is_refused(target):
    with pytest.raises(wilks.WilksError):
        fuzz.get_cached_fit(MODEL).table(target)


def test_variance_of_zero_does_not_round_below_it(tmp_path):
    fit = fuzz.fit_formula("y ~ nl(a * minimum(log10(u), b[g]))")
    assert 0 <= fit.cov_params("HC2").loc["a", "a"] < 1e-10
    assert wilks.load(fit.save(tmp_path / "fit.wilks", identifiers=True)).bse.equals(fit.bse)


def test_profile_terminates_when_its_step_underflows():
    fit, hypothesis = fuzz.get_cached_fit(MODEL), "1e18 - g[T.q] * x:u = x"
    assert fuzz.run_case(lambda: fit.test(hypothesis, method="profile"), 10)[0] == "answered"


def test_overflowing_standard_error_emits_no_third_party_warning():
    outcome = fuzz.run_case(lambda: fuzz.get_cached_fit(MODEL).table("1e308 / (x:u + x:u)"))[0]
    assert outcome in ("answered", "refused")
