"""A fit as a good citizen of its process: memory, interruption, threads, and the caller's arrays."""

import concurrent.futures
import io
import os
import re
import signal
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import audit_classifier, blobs, kernel_matrix
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._solver import newton

X, Y = blobs(200)

UNDER_A_MEMORY_CAP = """
import resource
import numpy as np, psutil, jaxsvm

small = [[0.0], [1.0]], [0, 1]
jaxsvm.fit(*small).predict(small[0])
tall, labels = np.zeros((6_000_000, 1), np.float32), np.arange(6_000_000) % 2
square = np.eye(6000, dtype=np.float32)
jobs = [
    lambda: jaxsvm.fit(tall, labels),
    lambda: jaxsvm.fit(tall[:40_000], np.arange(40_000) % 2000),
    lambda: jaxsvm.fit(tall[:40_000], np.arange(40_000) % 2000, multiclass="ovr"),
    lambda: jaxsvm.perceptron(tall[:40_000], np.arange(40_000) % 2000),
    lambda: jaxsvm.ridge(tall[:10_000], np.broadcast_to(1.0, (10_000, 3000))),
    lambda: jaxsvm.one_class(square, kernel="precomputed"),
    lambda: jaxsvm.gram("rbf", tall[:50_000]),
]
cap = psutil.Process().memory_info().vms + 400 * 10**6
resource.setrlimit(resource.RLIMIT_AS, (cap, resource.getrlimit(resource.RLIMIT_AS)[1]))
for job in jobs:
    try:
        print(job())
    except MemoryError as error:
        print(error)
print(jaxsvm.fit(*small).predict(small[0]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_job_too_large_for_memory_is_refused_with_its_size():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    run = subprocess.run(
        [sys.executable, "-c", UNDER_A_MEMORY_CAP], capture_output=True, text=True, timeout=300, env=environment
    )
    assert run.returncode == 0, run.stdout + run.stderr
    *refusals, afterwards = run.stdout.splitlines()
    assert len(refusals) == 7 and afterwards == "[0 1]"
    for refusal in refusals:
        assert re.search(r"needs about [\d.]+ GB, and 0\.\d+ GB are free", refusal), refusal


class Terminal(io.StringIO):
    """A stderr whose user presses Ctrl-C on seeing the bar move."""

    bars = 0

    def write(self, text):
        self.bars += "%" in text
        if self.bars == 2 and "%" in text:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return super().write(text)


@pytest.fixture
def python_handles_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.usefixtures("python_handles_ctrl_c")
@pytest.mark.parametrize("classes", [2, 3])
def test_ctrl_c_stops_a_long_fit_and_the_next_fit_works(classes, monkeypatch):
    rows, y = blobs(3500, classes)
    monkeypatch.setattr(sys, "stderr", Terminal())
    with pytest.raises(KeyboardInterrupt):
        jaxsvm.fit(rows, y, C=1000, gamma=1, multiclass="ovr", progress=True)
    assert not jax.config.jax_enable_x64
    audit_classifier(jaxsvm.fit(X, Y), kernel_matrix(X), Y).check()


def test_fits_from_several_threads_give_the_same_answers():
    def fitted(C):
        model = jaxsvm.fit(X, Y, C=C)
        assert jax.numpy.zeros(1).dtype == np.float32
        return model.dual_coef, model.decision_function(X)

    prices = [0.1, 1, 10, 1e5] * 3
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fitted, prices))
    for C, results in zip(prices, together, strict=True):
        for result, alone in zip(results, fitted(C), strict=True):
            assert_array_equal(result, alone)


@pytest.mark.parametrize("settings", [{}, {"C": 1e5}, {"method": "gradient"}], ids=str)
def test_the_same_input_gives_the_same_model(settings):
    first, second = (jax.tree.leaves(jaxsvm.fit(X.copy(), Y.copy(), **settings)) for _ in range(2))
    for leaves in zip(first, second, strict=True):
        assert_array_equal(*leaves, strict=True)


@pytest.mark.parametrize("machine", [jaxsvm.fit, jaxsvm.regress, jaxsvm.ridge])
def test_a_model_shares_nothing_with_the_callers_arrays(machine):
    arrays = X.copy(), Y.astype(float), np.linspace(0, 2, len(X)), np.array(0.3)
    originals = [array.copy() for array in arrays]
    model, twin = (machine(rows, y, sample_weight=w, gamma=gamma) for rows, y, w, gamma in (arrays, originals))
    for array, original in zip(arrays, originals, strict=True):
        assert_array_equal(array, original)
        array[...] = 0
    assert_array_equal(model.decision_function(X), twin.decision_function(X))


def test_read_only_and_untidy_inputs_are_left_as_they_are():
    K = kernel_matrix(X) + np.triu(np.full((len(X), len(X)), 1e-9))
    K.flags.writeable = False
    jaxsvm.fit(K, Y, kernel="precomputed").predict(K)
    parts = np.float32([1, 0, 2, 3]), np.int32([3, 0, 3, 1]), np.int32([0, 3, 4])
    untidy = scipy.sparse.csr_array(tuple(part.copy() for part in parts), shape=(2, 4))
    jaxsvm.fit(untidy, [0, 1]).predict(untidy)
    for after, before in zip((untidy.data, untidy.indices, untidy.indptr), parts, strict=True):
        assert_array_equal(after, before)


@pytest.mark.parametrize("method", ["pairs", "gradient"])
def test_a_budget_that_runs_out_warns_and_gives_the_best_point_found(method):
    with pytest.warns(jaxsvm.ConvergenceWarning, match="Raise max_iter") as caught:
        model = jaxsvm.fit(X, Y, C=10, max_iter=10, method=method)
    assert [warning.filename for warning in caught] == [__file__]
    report, audit = model.report, audit_classifier(model, kernel_matrix(X), Y, C=10)
    assert report.status == jaxsvm.Status.MAX_ITER and not report.converged and report.iterations <= 10
    assert audit.infeasibility < 1e-9 and audit.dual > 0
    assert (report.violation, report.duality_gap) == pytest.approx((audit.violation, audit.gap), rel=1e-3)
    resumed = jaxsvm.fit(X, Y, C=10, warm_start=model, tol=1e-4)
    assert_allclose(resumed.decision_function(X), SVC(C=10, tol=1e-5).fit(X, Y).decision_function(X), atol=2e-3)


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), (None, False)])
def test_the_progress_bar_shows_on_request(progress, shown, capsys):
    jaxsvm.fit(X, Y, progress=progress)
    printed = capsys.readouterr()
    assert not printed.out and ("%|" in printed.err) == shown == bool(printed.err)


@pytest.mark.parametrize("count", [200, 3500], ids=["a block", "a low-rank factor"])
def test_newton_steps_pause_for_ctrl_c_and_resume_to_the_same_model(count, monkeypatch):
    rows, y = blobs(count)
    rows *= np.float32([1, 100, 1000, 10_000])
    whole = jaxsvm.fit(rows, y, kernel="linear")
    steps = []

    def recording(solve):
        return lambda *args: steps.append(int(args[-2].point.steps[0])) or solve(*args[:-1], np.int32(1))

    for name in ("on_block", "on_factor"):
        monkeypatch.setattr(newton, name, recording(getattr(newton, name)))
    paused = jaxsvm.fit(rows, y, kernel="linear")
    assert steps[:5] == [0, 1, 2, 3, 4]
    assert_array_equal(paused.dual_coef, whole.dual_coef)


AFTER_THE_MAIN_THREAD = """
import threading
import numpy as np, jaxsvm

def work():
    threading.main_thread().join()
    X = np.linspace(-1, 1, 8000)[:, None]
    print(jaxsvm.fit(X[::100], X[::100, 0] > 0).score(X, X[:, 0] > 0) > 0.95)

threading.Thread(target=work).start()
"""


def test_a_thread_that_outlives_the_main_one_can_fit():
    run = subprocess.run([sys.executable, "-c", AFTER_THE_MAIN_THREAD], capture_output=True, text=True, timeout=120)
    assert run.stdout == "True\n", run.stderr


def test_a_fit_works_while_jit_is_disabled():
    with jax.disable_jit():
        values = jaxsvm.fit(X, Y).decision_function(X)
    assert_array_equal(values, jaxsvm.fit(X, Y).decision_function(X))


def test_ctrl_c_during_a_redraw_does_not_block_the_bar_of_another_thread(monkeypatch):
    class Interrupted(io.StringIO):
        def write(self, text):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sys, "stderr", Interrupted())
        jaxsvm.fit(X, Y, progress=True)
    later = threading.Thread(target=jaxsvm.fit, args=(X, Y), kwargs={"progress": True}, daemon=True)
    later.start()
    later.join(60)
    assert not later.is_alive()
