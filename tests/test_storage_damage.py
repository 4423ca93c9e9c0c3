"""A bad file raises a ValueError or gives a working model. JAXSVM_FUZZ_ROUNDS sets the length of the campaign."""

import contextlib
import io
import json
import os
import pickle
import random
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxsvm

FOLDER = Path(__file__).parent / "fixtures" / "v1"
NAMES = sorted(file.stem for file in FOLDER.glob("*.jaxsvm"))
ROUNDS = int(os.environ.get("JAXSVM_FUZZ_ROUNDS", 40))
JUNK = [None, True, False, -1, 0, 2, 2**70, 0.5, "", "ball", "ovr", "rbf", "precomputed", "int", [], [3, 1], {}]
CHANGES = [
    lambda a: a[None],
    lambda a: a.ravel()[:-1],
    lambda a: a.ravel()[:0],
    lambda a: np.ascontiguousarray(a.T),
    lambda a: np.flip(a),
    lambda a: np.zeros_like(a),
    lambda a: np.full(a.shape, -1),
    lambda a: np.full(a.shape, 2**40),
    lambda a: np.full(a.shape, np.nan),
    lambda a: np.zeros(a.shape, np.float16),
    lambda a: np.zeros(a.shape, complex),
    lambda a: a.astype(str),
    lambda a: a.astype(object),
]


def cauchy(x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def contents(name):
    with np.load(FOLDER / f"{name}.jaxsvm") as file:
        header = json.loads(file["header.json"])
        return header, {key: file[key] for key in header["arrays"]}


def write(path, header, arrays):
    """A file whose checksums hold, whatever it says."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for name, array in arrays.items():
            if not isinstance(array, bytes):
                np.save(stream := io.BytesIO(), array)
                array = stream.getvalue()
            archive.writestr(f"{name}.npy", array)


def load(path, name):
    return jaxsvm.load(path, cauchy if name == "function" else None)


def test_foreign_files(path):
    np.savez(archive := io.BytesIO(), a=np.ones(3))
    for data in (b"", b"svm_type c_svc\n", pickle.dumps([1]), archive.getvalue()):
        path.write_bytes(data)
        with pytest.raises(ValueError, match="not a jaxsvm model"):
            jaxsvm.load(path)


def test_newer_files(path):
    write(path, {"format": "jaxsvm", "version": 2}, {})
    with pytest.raises(ValueError, match=r"version 2.*Upgrade jaxsvm"):
        jaxsvm.load(path)


def test_truncated_files(path):
    data = (FOLDER / "ball.jaxsvm").read_bytes()
    for length in [*range(0, len(data), 37), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated"):
            jaxsvm.load(path)


@pytest.mark.parametrize(
    ("name", "key", "change", "message"),
    [
        ("precomputed", "support", lambda a: a + 24, "out of range"),
        ("precomputed", "support", lambda a: 0 * a, "repeats"),
        ("one_vs_one", "support_classes", lambda a: a - 1, "out of range"),
        ("one_vs_one", "intercepts", lambda a: a[:1], "shape"),
        ("one_vs_rest", "labels", np.flip, "sorted"),
        ("two_classes", "present", np.zeros_like, "fewer than two"),
        ("two_classes", "coefficients", lambda a: a * np.nan, "NaN"),
        ("two_classes", "kernel_0_gamma", np.negative, "negative gamma"),
        ("ball", "support_vectors", lambda a: a.astype(object), "unknown type"),
        ("sparse", "sparse_columns", np.flip, "disordered"),
        ("sparse", "sparse_columns", lambda a: a + 5003, "out of range"),
        ("sparse", "sparse_starts", np.flip, "disordered"),
    ],
)
def test_inconsistent_files_name_the_cause(name, key, change, message, path):
    header, arrays = contents(name)
    write(path, header, arrays | {key: change(arrays[key])})
    with pytest.raises(ValueError, match=message):
        jaxsvm.load(path)


def test_a_claimed_size_is_not_allocated(path):
    header, arrays = contents("ball")
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(claim, {"descr": "<f8", "fortran_order": False, "shape": (2**50,)})
    write(path, header, arrays | {"history": claim.getvalue()})
    with pytest.raises(ValueError, match="corrupt"):
        jaxsvm.load(path)


def test_files_from_the_other_byte_order(path):
    header, arrays = contents("one_vs_rest")
    write(path, header, {name: array.astype(array.dtype.newbyteorder()) for name, array in arrays.items()})
    np.testing.assert_array_equal(jaxsvm.load(path).dual_coef, arrays["coefficients"].T, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_changed_bytes_never_change_a_model(name, path):
    data, rng = (FOLDER / f"{name}.jaxsvm").read_bytes(), random.Random(name)
    jaxsvm.save(load(FOLDER / f"{name}.jaxsvm", name), path)
    original = path.read_bytes()
    for _ in range(ROUNDS):
        damaged, first = bytearray(data), rng.randrange(len(data))
        damaged[first : first + rng.choice([0, 1, 1, 1, 8])] = rng.randbytes(rng.choice([0, 1, 1, 1, 8]))
        path.write_bytes(damaged)
        try:
            model = load(path, name)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            jaxsvm.save(model, path)
            assert path.read_bytes() == original


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize("name", NAMES)
def test_whatever_loads_predicts(name, path):
    rng = random.Random(name)
    for _ in range(ROUNDS):
        header, arrays = contents(name)
        (node, key), array = rng.choice(list(places(header))), rng.choice(sorted(arrays))
        if (draw := rng.random()) < 0.4:
            node[key] = rng.choice(JUNK)
        elif draw < 0.5:
            del node[key]
        else:
            arrays[array] = rng.choice(CHANGES)(arrays[array])
        write(path, header, arrays)
        model = None
        with contextlib.suppress(ValueError):
            model = load(path, name)
        if model is not None:
            rows = np.ones((2, *header["row_shape"]))
            assert repr(model) and repr(model.report) and len(model.predict(rows)) == 2
            assert np.isfinite(model.decision_function(rows)).all()
