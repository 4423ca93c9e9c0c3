"""Find the 3 features that matter among 30, by gradient descent on one gamma per feature.

A grid cannot search 30 gammas. With a single gamma, the 27 features of noise drown the signal.

    python examples/feature_relevance.py [--rows 600] [--steps 60]
"""

import argparse

import numpy as np

import jaxsvm

FEATURES = 30
INFORMATIVE = [4, 11, 23]


def make_data(rng, rows):
    """The label says whether the informative features lie inside a sphere that holds half of the rows."""
    X = rng.normal(size=(rows, FEATURES))
    return X, (X[:, INFORMATIVE] ** 2).sum(1) < 2.37


def main(rows=600, steps=60):
    """Returns the three features with the largest gamma, and the test accuracy of the grid and of `tune`."""
    rng = np.random.default_rng(0)
    train, test = make_data(rng, rows), make_data(rng, 2000)

    grid = jaxsvm.sweep(*train, C=[0.3, 1, 3, 10, 100], gamma=[0.003, 0.01, 0.03, 0.1, 0.3], cv=3)
    model, history = jaxsvm.tune(*train, kernel=jaxsvm.kernels.RBF(gamma=np.full(FEATURES, 1 / FEATURES)), steps=steps)

    gamma = np.asarray(model.kernel.gamma)
    ranked = np.argsort(-gamma)
    single, tuned = float(grid.best_model.score(*test)), float(model.score(*test))
    print(history)
    print("largest gammas:", ", ".join(f"feature {feature}: {gamma[feature]:.3f}" for feature in ranked[:5]))
    print(f"test accuracy: {single:.3f} with the grid's best, {grid.best_params}; {tuned:.3f} with a gamma per feature")
    return sorted(ranked[:3].tolist()), single, tuned


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--steps", type=int, default=60)
    main(**vars(parser.parse_args()))
