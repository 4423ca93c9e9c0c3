"""Fixtures that several test files share."""

import jax
import pytest


@pytest.fixture(scope="module")
def quick_compilation():
    """Halve the compile time of a file whose problems are small, by not optimising their machine code."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
    jax.clear_caches()  # later files must not inherit the slow programs
