"""Draw the README's picture. It needs the plot extra: python examples/picture.py [path]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxsvm

rng = np.random.default_rng(1)
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13.5, 4.4), layout="constrained")

X = rng.uniform(-2, 2, size=(140, 2))
y = np.where(X[:, 1] + rng.normal(0, 0.25, 140) > X[:, 0] ** 3 / 2 - 1.2 * X[:, 0], "above", "below")
jaxsvm.plot.boundary(jaxsvm.fit(X, y, kernel="poly", p=3, C=0.5), X, y, ax=left)
left.set_title('fit(X, y, kernel="poly", p=3, C=0.5)', family="monospace")

angle = rng.uniform(0, 1.5 * np.pi, 300)
X = np.column_stack([np.cos(angle), np.sin(angle)]) * 2 + rng.normal(0, 0.22, (300, 2))
jaxsvm.plot.outline(jaxsvm.enclosing_ball(X, nu=0.05, gamma=0.6), X, ax=middle)
middle.set_title("enclosing_ball(X, nu=0.05, gamma=0.6)", family="monospace")

X = rng.uniform(-3, 3, size=(100, 1))
y = np.sinc(X[:, 0]) + rng.normal(0, 0.08, 100)
jaxsvm.plot.tube(jaxsvm.regress(X, y, epsilon=0.12, gamma=1), X, y, ax=right)
right.set_title("regress(X, y, epsilon=0.12, gamma=1)", family="monospace")

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "picture.png"
figure.savefig(path, dpi=90, metadata={"Software": None})
