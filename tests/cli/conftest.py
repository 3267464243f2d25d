import json

import pytest

from wilks.cli import main


@pytest.fixture
def run_command(tmp_path, capsys, monkeypatch):
    """Run ``wilks`` in a temporary directory. Returns the status, standard output and error."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main([*map(str, arguments)]), *capsys.readouterr())


@pytest.fixture
def fit_json(run_command):
    def run_fit(*arguments):
        status, output, error = run_command("fit", *arguments, "--cov-type=nonrobust", "--json")
        assert status == 0, error
        return json.loads(output)

    return run_fit


@pytest.fixture
def get_error(run_command):
    def run_rejected(*arguments):
        status, output, error = run_command(*arguments)
        assert (status, output, error.count("wilks: ")) == (2, "", 1)
        return error

    return run_rejected
