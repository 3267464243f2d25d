"""No writer replaces an input or a read-only file, and a failed write loses nothing."""

import errno
import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import wilks

DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
WRITERS = {
    "save": lambda fit, path: fit.save(path),
    "csv": lambda fit, path: wilks.Table(fit.table()).to_csv(path),
    "markdown": lambda fit, path: fit.summary().to_markdown(path),
    "latex": lambda fit, path: wilks.compare([fit]).to_latex(path),
    "report": lambda fit, path: fit.report(path),
}


def assert_refused(write, fit, path, message):
    content = path.read_bytes()
    with pytest.raises(wilks.WilksError, match=message):
        write(fit, path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("writer", WRITERS)
def test_no_writer_replaces_the_input_or_a_read_only_file(writer, tmp_path):
    DATA.to_parquet(source := tmp_path / "data.parquet")
    fit = wilks.fit("y ~ x", source)
    assert_refused(WRITERS[writer], fit, source, "is an input")
    (archived := tmp_path / "archived").write_text("old")
    archived.chmod(0o444)
    assert_refused(WRITERS[writer], fit, archived, "read-only")


@pytest.mark.parametrize("alias", [os.link, os.symlink, os.rename])
def test_input_is_protected_under_another_name(alias, tmp_path):
    DATA.to_parquet(source := tmp_path / "data.parquet")
    fit = wilks.fit("y ~ x", source)
    alias(source, tmp_path / "alias")
    assert_refused(WRITERS["save"], fit, tmp_path / "alias", "is an input")


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (lambda directory: directory, "part.parquet"),
        (lambda directory: dd.read_parquet(directory / "*.parquet"), "part.parquet"),
        (lambda directory: dd.read_csv(directory / "*.csv").query("x < 9"), "part.csv"),
    ],
)
def test_files_of_a_directory_or_pattern_are_protected(read, name, tmp_path):
    DATA.to_parquet(tmp_path / "part.parquet")
    DATA.to_csv(tmp_path / "part.csv")
    fit = wilks.fit("y ~ x", DATA)
    # A script that keeps its output beside the data can run twice.
    fit.save(tmp_path / "fit.wilks")
    fit.predict(read(tmp_path))
    assert_refused(WRITERS["csv"], fit, tmp_path / name, "is an input")
    assert wilks.load(fit.save(tmp_path / "fit.wilks")).nobs == 30


def test_only_save_replaces_a_loaded_file(tmp_path):
    path = wilks.fit("y ~ x", DATA).save(tmp_path / "fit.wilks")
    assert_refused(WRITERS["csv"], wilks.load(path), path, "is an input")
    assert wilks.load(wilks.fit("y ~ x", DATA[:20]).save(path)).nobs == 20


def test_full_disk_keeps_the_older_file(tmp_path, monkeypatch):
    def fail_to_sync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fit = wilks.fit("y ~ x", DATA)
    (path := tmp_path / "table.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", fail_to_sync)
    assert_refused(WRITERS["csv"], fit, path, "Free some space")
    assert list(tmp_path.iterdir()) == [path]
