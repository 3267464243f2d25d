"""Small real data sets for examples. CREDITS.md, beside the files, names their sources."""

from importlib.resources import files

import pandas as pd

__all__ = [
    "airquality",
    "castle",
    "gapminder",
    "insurance",
    "nhanes",
    "senate",
    "smokers",
    "veteran",
    "wages",
]


def airquality() -> pd.DataFrame:
    """Daily air quality in New York, 1 May to 30 September 1973.

    Returns
    -------
    pandas.DataFrame
        153 days, with ``Ozone`` (ppb, 37 missing), ``Solar.R`` (langleys, 7 missing), ``Wind``
        (mph), ``Temp`` (daily maximum, °F), ``Month`` and ``Day``.

    Notes
    -----
    Measured by the New York State Department of Conservation (ozone) and the National Weather
    Service (weather). The values are those of R's ``airquality``, whose manual refers to Chambers,
    Cleveland, Kleiner and Tukey (1983), *Graphical Methods for Data Analysis*.

    Examples
    --------
    >>> from wilks.datasets import airquality
    >>> airquality().shape
    (153, 6)
    """
    return _read_dataset("airquality")


def castle() -> pd.DataFrame:
    """Homicides in the 50 American states, 2000 to 2010, and their castle-doctrine laws.

    Returns
    -------
    pandas.DataFrame
        ``state`` (a number), ``year``, ``homicide`` (per 100,000), ``unemployment`` (percent), and
        ``law``, the year in which the law took effect, missing for the 29 states without one.

    Examples
    --------
    >>> from wilks.datasets import castle
    >>> castle().shape
    (550, 5)
    """
    return _read_dataset("castle")


def gapminder() -> pd.DataFrame:
    """Life expectancy and income in 142 countries, every five years from 1952 to 2007.

    Returns
    -------
    pandas.DataFrame
        ``country``, ``continent``, ``year``, ``life`` (expectancy at birth, in years) and
        ``income`` (GDP a head, in dollars adjusted for inflation). From the Gapminder Foundation.

    Examples
    --------
    >>> from wilks.datasets import gapminder
    >>> gapminder().shape
    (1704, 5)
    """
    return _read_dataset("gapminder")


def insurance() -> pd.DataFrame:
    """Farming households that were offered insurance (Cai, de Janvry and Sadoulet, 2015).

    Returns
    -------
    pandas.DataFrame
        ``insured`` (1 if it bought), ``literate`` (21 missing), ``age`` (4 missing), ``male``
        (the household's head, 3 missing) and ``village`` (166 natural villages).

    Examples
    --------
    >>> from wilks.datasets import insurance
    >>> insurance().shape
    (1410, 5)
    """
    return _read_dataset("insurance")


def nhanes() -> pd.DataFrame:
    """High cholesterol in the US National Health and Nutrition Examination Survey of 2009-2010.

    Returns
    -------
    pandas.DataFrame
        The design's ``SDMVSTRA`` (stratum), ``SDMVPSU`` (primary sampling unit) and ``WTMEC2YR``
        (sampling weight); ``HI_CHOL`` (1 for over 240 mg/dl, 745 missing), ``race`` (1 Hispanic,
        2 white, 3 black, 4 other), ``agecat`` and ``RIAGENDR`` (1 male, 2 female).

    Examples
    --------
    >>> from wilks.datasets import nhanes
    >>> nhanes().shape
    (8591, 7)
    """
    return _read_dataset("nhanes")


def senate() -> pd.DataFrame:
    """Elections to the United States Senate, 1914 to 2010.

    Returns
    -------
    pandas.DataFrame
        ``state`` (a number), ``year``, the Democrats' ``margin`` of victory, and their ``vote`` at
        the seat's next election (93 missing), both in percentage points.

    Examples
    --------
    >>> from wilks.datasets import senate
    >>> senate().shape
    (1390, 4)
    """
    return _read_dataset("senate")


def smokers() -> pd.DataFrame:
    """American smokers seen in 1971 and 1982: the NHEFS extract of Hernán and Robins.

    Returns
    -------
    pandas.DataFrame
        ``gain`` (kg between the visits) and ``quit`` (1 if they stopped between them). From 1971:
        ``female``, ``nonwhite``, ``age``, ``education`` (1 to 5, rising), ``cigarettes`` (a day),
        ``years`` (of smoking), ``exercise`` and ``active`` (0 is most, 2 least) and ``weight``
        (kg).

    Examples
    --------
    >>> from wilks.datasets import smokers
    >>> smokers().shape
    (1566, 11)
    """
    return _read_dataset("smokers")


def veteran() -> pd.DataFrame:
    """The Veterans' Administration trial of two treatments for lung cancer.

    Returns
    -------
    pandas.DataFrame
        137 patients, with ``time`` (days), ``status`` (1 if died), ``trt`` (1 standard, 2 test),
        ``celltype``, ``karno`` (Karnofsky's performance score) and ``age``.

    Examples
    --------
    >>> from wilks.datasets import veteran
    >>> veteran().shape
    (137, 6)
    """
    return _read_dataset("veteran")


def wages() -> pd.DataFrame:
    """Young American men in 1976: Card's (1995) extract of the National Longitudinal Survey.

    Returns
    -------
    pandas.DataFrame
        ``wage`` (cents an hour), ``schooling`` (years), ``experience`` (age less schooling less
        six), the indicators ``black``, ``south`` and ``city`` (a metropolitan area), the
        survey's sampling ``weight``, and whether he lived near a four-year ``college`` or a
        two-year ``junior_college`` in 1966.

    Examples
    --------
    >>> from wilks.datasets import wages
    >>> wages().shape
    (3010, 9)
    """
    return _read_dataset("wages")


def _read_dataset(name: str) -> pd.DataFrame:
    with files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
