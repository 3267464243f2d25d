"""The families by name."""

from collections.abc import Callable

from wilks.arrays import Array
from wilks.losses.beta import Beta
from wilks.losses.binomial import Binomial
from wilks.losses.categorical import Multinomial, Ordinal
from wilks.losses.censored import LogLogistic, LogNormal, Tobit, Weibull
from wilks.losses.counts import NegativeBinomialLocationShape
from wilks.losses.family import Family
from wilks.losses.gamma import Gamma
from wilks.losses.gaussian import Gaussian
from wilks.losses.huber import Huber
from wilks.losses.location_scale import GaussianLocationScale
from wilks.losses.negative_binomial import NegativeBinomial
from wilks.losses.partial import ConditionalLogistic, Cox
from wilks.losses.poisson import Poisson
from wilks.losses.quantile import Quantile
from wilks.losses.tweedie import Tweedie
from wilks.losses.zero_inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from wilks.options import validate_choice

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "negative_binomial": NegativeBinomial,
    "quantile": Quantile,
    "huber": Huber,
    "ordinal": Ordinal,
    "multinomial": Multinomial,
    "zero_inflated_poisson": ZeroInflatedPoisson,
    "zero_inflated_negative_binomial": ZeroInflatedNegativeBinomial,
    "tweedie": Tweedie,
    "beta": Beta,
    "tobit": Tobit,
    "weibull": Weibull,
    "lognormal": LogNormal,
    "loglogistic": LogLogistic,
    "gaussian_location_scale": GaussianLocationScale,
    "negative_binomial_location_shape": NegativeBinomialLocationShape,
    "cox": Cox,
    "conditional_logistic": ConditionalLogistic,
}


def resolve_family(choice: str | Family) -> Family:
    """The family that a name or an object stands for."""
    if isinstance(choice, Family):
        return choice
    validate_choice("family", choice, FAMILIES)
    return FAMILIES[choice]()


def collect_inverse_links() -> dict[str, Callable[[Array], Array]]:
    """Each family's mean by the name of its link. A name belongs to the first that has it."""
    families = reversed(FAMILIES.values())
    return {name: mean for family in families for name, mean in family.get_inverse_links().items()}
