import math

import numpy as np
import pytest

from wilks import WilksError, theory


def make_normal(mean, sd):
    return lambda x: -(((x - mean) / sd) ** 2) / 2 - math.log(sd * math.sqrt(2 * math.pi))


def make_poisson(mean):
    return lambda k: k * math.log(mean) - mean - math.lgamma(k + 1)


def make_uniform(upper):
    return lambda x: -math.log(upper) if 0 < x < upper else -math.inf


def test_normal_distributions():
    p, q = make_normal(0, 1), make_normal(1, 2)
    assert theory.kl_divergence(p, q) == pytest.approx(math.log(2) + 2 / 8 - 0.5)
    assert theory.kl_divergence(q, p) == pytest.approx(-math.log(2) + 5 / 2 - 0.5)
    affinity = math.sqrt(4 / 5) * math.exp(-1 / 20)
    assert theory.hellinger_distance(p, q) ** 2 == pytest.approx(2 - 2 * affinity)
    assert theory.kl_divergence(p, make_normal(1e-5, 1)) == pytest.approx(5e-11, rel=1e-4, abs=0)


def test_discrete_distributions():
    p, q, atoms = make_poisson(2), make_poisson(5), range(80)
    assert theory.kl_divergence(p, q, atoms=atoms) == pytest.approx(2 * math.log(0.4) + 3)
    expected = 2 - 2 * math.exp(-((2**0.5 - 5**0.5) ** 2) / 2)
    assert theory.hellinger_distance(p, q, atoms=atoms) ** 2 == pytest.approx(expected)


def test_unequal_supports():
    options = {"support": (0, 2), "breaks": [1]}
    assert theory.kl_divergence(make_uniform(1), make_uniform(2), **options) == pytest.approx(
        math.log(2)
    )
    assert theory.kl_divergence(make_uniform(2), make_uniform(1), **options) == math.inf


def test_missed_mass_raises_unless_breaks_are_given():
    p, q = make_normal(1e4, 1), make_normal(1e4 + 1, 1)
    with pytest.raises(WilksError, match="mass"):
        theory.kl_divergence(p, q)
    assert theory.kl_divergence(p, q, breaks=[9990, 10_010]) == pytest.approx(0.5)
    with pytest.raises(WilksError, match="nan"):
        theory.hellinger_distance(np.log, q)


def test_smooth_families_are_differentiable():
    result = theory.quadratic_mean_check(lambda x, theta: make_normal(*theta)(x), [1, 2])
    assert result.differentiable and result.order == pytest.approx(2, abs=0.05)
    assert result.information == pytest.approx(np.diag([0.25, 0.5]), abs=1e-7)
    assert result.mean_score == pytest.approx([0, 0], abs=1e-7)
    counts = theory.quadratic_mean_check(lambda k, t: make_poisson(t[0])(k), [4], atoms=range(60))
    assert counts.differentiable and counts.information[0, 0] == pytest.approx(0.25)


def test_a_kink_is_differentiable_but_a_jump_or_a_triangle_is_not():
    def compute_laplace_logpdf(x, theta):
        return -abs(x - theta[0]) - math.log(2)

    def compute_exponential_logpdf(x, theta):
        return theta[0] - x if x > theta[0] else -math.inf

    def compute_triangular_logpdf(x, theta):
        return np.log(max(1 - abs(x - theta[0]), 0))

    kink = theory.quadratic_mean_check(compute_laplace_logpdf, [0], breaks=lambda theta: theta)
    assert kink.differentiable and kink.order == pytest.approx(1, abs=0.05)
    jump = theory.quadratic_mean_check(compute_exponential_logpdf, [0], breaks=lambda theta: theta)
    assert not jump.differentiable and jump.mean_score[0] == pytest.approx(1, abs=1e-4)
    triangular = theory.quadratic_mean_check(
        compute_triangular_logpdf,
        [0],
        support=(-2, 2),
        breaks=lambda theta: theta + np.array([-1, 0, 1]),
    )
    assert not triangular.differentiable
