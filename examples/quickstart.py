"""Fit a cubic-kernel classifier on generated rows, and read its proof of optimality."""

import numpy as np

import jaxsvm

X = np.random.default_rng(0).normal(size=(4000, 5))
y = np.where(X[:, 0] * X[:, 1] + X[:, 2] ** 3 / 3 > 0, "yes", "no")

model = jaxsvm.fit(X[:3000], y[:3000], kernel="poly", p=3)

print(model)
print(model.report)
print(f"accuracy on new rows: {model.score(X[3000:], y[3000:]):.3f}")
print("predictions:", model.predict(X[3000:3005]))
