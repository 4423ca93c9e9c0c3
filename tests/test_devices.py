"""Several devices and the GPU path, as far as a CPU can show them.

Run as a script, this file is the program of the subprocesses: JAX fixes its devices when it starts.
"""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxsvm
from jaxsvm._core import device

ROWS, FEATURES = 1920, 11
GPU_ROWS = 3700  # more than a GPU's block
TOL = 1e-4


def data(rows=ROWS):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, FEATURES)).astype(np.float32)
    X[:, 3:] *= 0.1
    signal = X[:, 0] + np.sin(2 * X[:, 1]) + 0.03 * rng.normal(size=rows)
    return X, signal


MACHINES = {
    "two": lambda X, t: jaxsvm.fit(X, t > 0, tol=TOL),
    "many": lambda X, t: jaxsvm.fit(X, np.digitize(t, [-0.8, 0.8]), tol=TOL),
    "regress": lambda X, t: jaxsvm.regress(X, t, epsilon=0.2, tol=TOL),
}


def answers(X, signal, names=tuple(MACHINES)):
    found = {}
    for name in names:
        model = MACHINES[name](X, signal)
        assert model.report.converged
        values = model.pairwise_decision_function(X) if name == "many" else model.decision_function(X)
        found |= {name: values, f"{name} objective": model.report.objective, f"{name} predict": model.predict(X)}
    return found


def rescued(place):
    """Columns of very different sizes, which take Newton steps on a low-rank factor."""
    X, signal = data()
    rows = place(X * np.geomspace(1, 1e5, FEATURES, dtype=np.float32))
    model = jaxsvm.fit(rows, signal > 0, kernel="linear", tol=TOL)
    assert model.report.converged
    return model.decision_function(rows)


def ridge(place):
    X, signal = data()
    return jaxsvm.ridge(place(X), signal).predict(X)


def small_sweep():
    X, signal = data(120)
    return jaxsvm.sweep(X, signal > 0, C=[1, 10], gamma=[0.1, 0.5], cv=2, tol=TOL, refit=False)


def small_loss(X, signal):
    values = jaxsvm.fit(X, signal > 0, tol=TOL / 10).decision_function(X + 0.5)
    return values.sum(), values


small_gradient = jax.jit(jax.value_and_grad(small_loss, has_aux=True))


def precomputed(place):
    X, signal = data(40)
    K = place(X @ X.T)
    return jaxsvm.fit(K, signal > 0, kernel="precomputed", tol=TOL).decision_function(K)


def on_four_devices():
    X, signal = data()
    found = {}
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((4,), ("rows",), axis_types=(kind,))
        rows = jax.device_put(X, NamedSharding(mesh, PartitionSpec("rows")))
        found |= {f"{kind.name} {name}": value for name, value in answers(rows, signal).items()}
    with jax.set_mesh(mesh):
        targets = jax.device_put(signal.astype(np.float32), PartitionSpec("rows"))
        found |= {f"Current {name}": value for name, value in answers(rows, targets, ["two"]).items()}

    predict = jax.jit(MACHINES["two"](rows, signal).decision_function)  # its program lives as long as this name
    found["jit predict"] = predict(rows)
    found["rescued"] = rescued(lambda X: jax.device_put(X, rows.sharding))
    programs = compiled_programs()

    few = jax.device_put(data(40), rows.sharding)
    (_, found["traced"]), found["traced gradient"] = small_gradient(*few)
    grid = jax.make_mesh((2, 2), ("rows", "columns"), axis_types=(AxisType.Explicit,) * 2)
    found["precomputed"] = precomputed(
        lambda K: jax.device_put(K, NamedSharding(grid, PartitionSpec("rows", "columns")))
    )

    from jaxsvm._solver import solve

    used, drive = set(), solve.drive
    solve.drive = lambda gram, *rest: used.update(d.id for d in gram.rows.devices()) or drive(gram, *rest)
    return found | {"sweep": small_sweep().out_of_fold, "sweep devices": sorted(used), "programs": programs}


def on_two_processes(port, number):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, number, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    X, signal = data()
    sharding = NamedSharding(jax.make_mesh((2,), ("rows",)), PartitionSpec("rows"))

    def place(X):
        return jax.make_array_from_process_local_data(sharding, np.split(X, 2)[number])

    assert not place(X).is_fully_addressable
    found = answers(place(X), signal) | {"rescued": rescued(place), "programs": compiled_programs()}
    return found | {"ridge": ridge(place)}  # last, because its model holds every row


def run_workers(folder, devices, arguments):
    """Each worker's answers, and the text of every program that it compiled."""
    workers = []
    try:
        for number, extra in enumerate(arguments):
            environment = os.environ | {
                "JAX_PLATFORMS": "cpu",
                "JAX_NUM_CPU_DEVICES": str(devices),
                "XLA_FLAGS": "--xla_backend_optimization_level=0",  # compiling is most of the time
                "PYTHONPATH": str(Path(jaxsvm.__file__).parents[1]),
            }
            command = [sys.executable, "-W", "error", __file__, f"{folder}/{number}.npz", *map(str, extra)]
            with open(folder / f"{number}.log", "w") as log:
                workers.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        for number, worker in enumerate(workers):
            assert worker.wait(timeout=600) == 0, (folder / f"{number}.log").read_text()[-6000:]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    results = []
    for number in range(len(workers)):
        with np.load(folder / f"{number}.npz") as arrays:
            results.append(dict(arrays))
    return results


def compiled_programs():
    executables = jax.local_devices()[0].client.live_executables()
    text = "\n".join(module.to_string() for executable in executables for module in executable.hlo_modules())
    return np.frombuffer(text.encode(), np.uint8)


def assert_rows_stay_apart(found, devices):
    """No compiled program holds X or a factor of the kernel, and no exchange carries as much as half of X."""

    def row_counts(text):
        shapes = [tuple(map(int, shape.split(","))) for shape in set(re.findall(r"f(?:32|64)\[([\d,]+)\]", text))]
        return {np.prod(shape) // FEATURES for shape in shapes if FEATURES in shape}

    programs = found["programs"].tobytes().decode()
    assert "jit_descend" in programs and ROWS // devices in row_counts(programs)
    assert ROWS not in row_counts(programs)
    assert "jit_on_factor" in programs and f"{ROWS // devices},64]" in programs and f"{ROWS},64]" not in programs
    exchanges = re.findall(r"= (.*) (?:all-gather|all-reduce|all-to-all|collective-permute)\(", programs)
    assert 0 < max(row_counts("".join(exchanges))) < ROWS / 2


@pytest.fixture(scope="module")
def single():
    return answers(*data())


def assert_same(found, single, name, prefix=""):
    np.testing.assert_allclose(found[f"{prefix}{name}"], single[name], atol=10 * TOL)
    np.testing.assert_allclose(found[f"{prefix}{name} objective"], single[f"{name} objective"], rtol=1e-5)
    assert np.isclose(found[f"{prefix}{name} predict"], single[f"{name} predict"], atol=10 * TOL).mean() > 0.999


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return run_workers(tmp_path_factory.mktemp("four"), 4, [()])[0]


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("mesh", ["Auto", "Explicit"])
def test_four_devices_give_the_single_device_answer(four, single, mesh, name):
    assert_same(four, single, name, f"{mesh} ")


def test_a_current_mesh_and_sharded_labels(four, single):
    assert_same(four, single, "two", "Current ")


def test_explicitly_sharded_rows_under_jit(four, single):
    np.testing.assert_allclose(four["jit predict"], single["two"], atol=10 * TOL)
    (X, signal), direction = data(40), np.random.default_rng(1).normal(size=(40, FEATURES))
    np.testing.assert_allclose(four["traced"], small_loss(X, signal)[1], atol=10 * TOL)
    ahead, behind = (small_loss(np.float32(X + step * direction), signal)[0] for step in (1e-3, -1e-3))
    np.testing.assert_allclose((four["traced gradient"] * direction).sum(), (ahead - behind) / 2e-3, rtol=0.05)


def test_a_sharded_precomputed_kernel(four):
    np.testing.assert_allclose(four["precomputed"], precomputed(np.asarray), atol=10 * TOL)


def test_newton_steps_on_sharded_rows(four):
    np.testing.assert_allclose(four["rescued"], rescued(np.asarray), atol=10 * TOL)


def test_no_step_gathers_the_rows(four):
    assert_rows_stay_apart(four, 4)


def test_sweep_uses_every_device(four):
    assert four["sweep devices"].tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(four["sweep"], small_sweep().out_of_fold, atol=10 * TOL)


@pytest.mark.slow
def test_two_processes_give_the_single_device_answer(tmp_path, single):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    first, second = run_workers(tmp_path, 1, [(port, 0), (port, 1)])
    for name in MACHINES:
        assert_same(first, single, name)
        np.testing.assert_array_equal(first[name], second[name])
    for name, machine in ("rescued", rescued), ("ridge", ridge):
        np.testing.assert_allclose(first[name], machine(np.asarray), atol=10 * TOL)
    assert_rows_stay_apart(first, 2)


def equations(jaxpr):
    yield from jaxpr.eqns
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from equations(inner)


def assert_precision_is_stated(traced):
    dots = [e for e in equations(traced.jaxpr.jaxpr) if e.primitive.name == "dot_general"]
    single = [e for e in dots if e.outvars[0].aval.dtype == np.float32]
    assert single
    highest = (jax.lax.Precision.HIGHEST,) * 2
    assert [str(e.source_info.traceback)[:2000] for e in single if e.params["precision"] != highest] == []


def test_the_walk_finds_a_product_without_precision():
    with pytest.raises(AssertionError):
        assert_precision_is_stated(jax.jit(lambda a: jax.lax.map(jax.jit(lambda v: a @ v), a)).trace(jnp.eye(2)))


class TestGpuPath:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def on_a_cpu(cls, single):
        """The CPU path's answers. While they are in use, the device passes for a GPU."""
        expected = single | answers(*data(GPU_ROWS), ["two"])
        jax.clear_caches()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(device, "is_accelerator", lambda: True)
            yield expected
        jax.clear_caches()

    @pytest.mark.parametrize(("name", "rows"), [("two", GPU_ROWS), ("many", ROWS)])
    def test_gives_the_same_answer(self, on_a_cpu, name, rows):
        assert_same(answers(*data(rows), [name]), on_a_cpu, name)

    @pytest.mark.parametrize(
        ("rows", "machine"),
        [
            (GPU_ROWS, lambda X, t, g: jaxsvm.fit(X, t > 0, gamma=g)),
            (60, lambda X, t, g: jaxsvm.fit(X, jnp.digitize(t, jnp.arange(2)), classes=[0, 1, 2], kernel=mixed(g))),
            (ROWS, lambda X, t, g: jaxsvm.ridge(X, t, kernel="linear", alpha=g)),
        ],
        ids=["blocks", "many classes", "ridge"],
    )
    def test_fit_predict_and_grad_lower_for_cuda_with_stated_precision(self, rows, machine):
        def loss(X, t, gamma):
            return machine(X, t, gamma).decision_function(X).sum()

        traced = jax.jit(jax.value_and_grad(loss, (0, 2))).trace(*data(rows), 0.5)
        assert_precision_is_stated(traced)
        assert "callback" not in traced.lower(lowering_platforms=("cuda",)).as_text()


def mixed(gamma):
    return jaxsvm.kernels.Polynomial(2, gamma) + jaxsvm.kernels.Laplacian(gamma) * (lambda x, z: gamma * x @ z)


if __name__ == "__main__":
    path, *place = sys.argv[1:]
    found = on_two_processes(*map(int, place)) if place else on_four_devices()
    np.savez(path, **found)
