import json
from pathlib import Path

import pandas as pd
import pytest

import wilks

DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="session")
def reference():
    return json.loads((DIRECTORY / "reference.json").read_text())


@pytest.fixture(scope="session")
def tables():
    tables = {path.stem: pd.read_csv(path) for path in (DIRECTORY / "data").glob("*.csv")}
    tables["veteran"] = wilks.datasets.veteran()
    tables["veteran"]["weight"] = 1 + tables["veteran"]["age"] % 4 / 2
    tables["heart"]["weight"] = 1 + tables["heart"]["id"] % 3
    return tables
