import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from stored_models import FILES, fit_model, make_new_rows

import wilks
from wilks.storage import archive
from wilks.storage.archive import StorageError

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

VALID_FILE = FILES / "version-1" / "index.wilks"


@pytest.fixture
def rewrite_archive(tmp_path):
    def write_archive(changes, compression=zipfile.ZIP_STORED):
        with (
            zipfile.ZipFile(VALID_FILE) as old,
            zipfile.ZipFile(tmp_path / "f", "w", compression) as new,
        ):
            for name, content in ({n: old.read(n) for n in old.namelist()} | changes).items():
                if content is not None:
                    new.writestr(name, content)
        return tmp_path / "f"

    return write_archive


def edit_manifest(**changes):
    with zipfile.ZipFile(VALID_FILE) as file:
        return {"fit.json": json.dumps(json.loads(file.read("fit.json")) | changes)}


def encode_npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (edit_manifest(version=4), "version 4.*Upgrade"),
        (edit_manifest(format="other"), "not a saved wilks fit"),
        ({"fit.json": None}, "not a saved wilks fit"),
        ({"fit.json": "[]"}, "not a saved wilks fit"),
        ({"fit.json": "{"}, "damaged"),
        ({"fit.json": "[" * 100_000}, "damaged"),
        (edit_manifest(results={}), "damaged"),
        (edit_manifest(predictor=7), "damaged"),
        (edit_manifest(version=float("nan")), "damaged"),
        ({"arrays/0.npy": None}, "damaged"),
        ({"arrays/0.npy": encode_npy(np.zeros(3))}, "damaged"),
        ({"arrays/0.npy": encode_npy(np.array([print], object))}, "damaged"),
        (
            {
                "arrays/0.npy": encode_npy(np.zeros(3)).replace(
                    b"(3,), }" + b" " * 9, b"(9999999999,), }"
                )
            },
            "size",
        ),
    ],
)
def test_error_names_the_defect(rewrite_archive, changes, message):
    with pytest.raises(StorageError, match=message):
        wilks.load(rewrite_archive(changes))


def test_decompression_bomb_is_refused(rewrite_archive, tmp_path):
    with pytest.raises(StorageError, match="unpacks to more"):
        wilks.load(rewrite_archive({"arrays/0.npy": bytes(10**7)}, zipfile.ZIP_DEFLATED))
    with zipfile.ZipFile(tmp_path / "oversized.wilks", "w") as oversized:
        oversized.writestr("fit.json", b"{}")
        oversized.getinfo("fit.json").file_size = 2**30
    with pytest.raises(StorageError, match="too large"):
        wilks.load(tmp_path / "oversized.wilks")


def test_other_files(tmp_path):
    original = VALID_FILE.read_bytes()
    for content in (
        b"",
        b"y,x\n1,2\n",
        pickle.dumps([1]),
        original[:-1],
        original[: len(original) // 2],
    ):
        (tmp_path / "f").write_bytes(content)
        with pytest.raises(StorageError, match="not a saved wilks fit, or was cut short"):
            wilks.load(tmp_path / "f")
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(StorageError, match="no file"):
            wilks.load(path)


def test_changed_byte_is_an_error_or_harmless(tmp_path):
    original, rng, rows, refused = (
        VALID_FILE.read_bytes(),
        np.random.default_rng(0),
        make_new_rows(),
        0,
    )
    valid = wilks.load(VALID_FILE)
    for index in rng.integers(len(original), size=60):
        changed = bytearray(original)
        changed[index] ^= 1 << rng.integers(8)
        (tmp_path / "f").write_bytes(changed)
        try:
            loaded = wilks.load(tmp_path / "f")
        except StorageError:
            refused += 1
        else:
            assert loaded.table().equals(valid.table())
            assert loaded.predict(rows).equals(valid.predict(rows))
    assert refused > 40


def test_failed_write_leaves_the_older_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "f").write_text("older")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(wilks.WilksError, match="No space"):
        fit_model("huber").save(tmp_path / "f")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_polynomial_that_would_divide_by_zero_is_reported_as_corrupt(tmp_path):
    document = archive.read_archive(FILES / "version-1" / "huber.wilks")
    document["predictor"]["terms"][0]["margins"][0]["recurrence"] = [[0, 0]]
    with pytest.raises(StorageError, match="impossible norm"):
        wilks.load(archive.write_archive(tmp_path / "f", document))


@pytest.mark.parametrize("key", ["names", "facts"])
def test_results_that_could_not_be_shown_are_reported_as_corrupt(tmp_path, key):
    document = archive.read_archive(VALID_FILE)
    results = document["results"]
    results[key] = ["x"] * len(results["names"]) if key == "names" else []
    with pytest.raises(StorageError, match="damaged"):
        wilks.load(archive.write_archive(tmp_path / "f", document))
