"""Train a small network end to end through an SVM, for few-shot learning on scikit-learn's digits.

An episode shows a few images of each of three digits, and asks about more. An SVM is fitted to the network's
features of the shown images, and the loss of its answers is differentiated through that fit. The network trains
on the digits 0 to 6 and is tested on 7, 8 and 9. The images are noisy, which it has to learn to see through.

    python examples/few_shot.py [--steps 300]
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import jaxsvm

WAYS, SHOTS, QUERIES = 3, 3, 7
NOISE = 0.4
SHOWN, ASKED = np.repeat(np.arange(WAYS), SHOTS), np.repeat(np.arange(WAYS), QUERIES)


def draw_episodes(rng, by_digit, count):
    """Images (count, WAYS, SHOTS + QUERIES, 64), from a list of each digit's images."""
    ways = [rng.choice(len(by_digit), WAYS, replace=False) for _ in range(count)]
    images = np.array([[rng.choice(by_digit[d], SHOTS + QUERIES, replace=False) for d in digits] for digits in ways])
    return (images + NOISE * rng.normal(size=images.shape)).astype(np.float32)


def initial_parameters(rng):
    return {
        "hidden": jnp.asarray(rng.normal(size=(64, 64)) / 8),
        "bias": jnp.zeros(64),
        "output": jnp.asarray(rng.normal(size=(64, 32)) / 8),
        "log_C": jnp.zeros(()),
        "sharpness": jnp.full((), 2.0),
    }


def episode_logits(params, images):
    features = jnp.tanh(images @ params["hidden"] + params["bias"]) @ params["output"]
    shown, asked = features[:, :SHOTS].reshape(len(SHOWN), -1), features[:, SHOTS:].reshape(len(ASKED), -1)
    model = jaxsvm.fit(shown, SHOWN, kernel="linear", C=jnp.exp(params["log_C"]), multiclass="ovr")
    return params["sharpness"] * model.decision_function(asked)


def loss_and_accuracy(params, episodes):
    logits = jax.vmap(episode_logits, (None, 0))(params, episodes)
    labels = jnp.broadcast_to(ASKED, logits.shape[:2])
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), (logits.argmax(2) == labels).mean()


def main(steps=300, batch=16, test_batches=20):
    """Returns the accuracy on unseen digits before and after training."""
    rng, (images, digits) = np.random.default_rng(0), load_digits(return_X_y=True)
    by_digit = [images[digits == digit] / 16 - 0.3 for digit in range(10)]
    tests = [draw_episodes(rng, by_digit[7:], batch) for _ in range(test_batches)]
    optimizer = optax.adamw(5e-3, weight_decay=0.1)

    @jax.jit
    def step(params, state, episodes):
        (loss, accuracy), slope = jax.value_and_grad(loss_and_accuracy, has_aux=True)(params, episodes)
        updates, state = optimizer.update(slope, state, params)
        return optax.apply_updates(params, updates), state, loss, accuracy

    def test_accuracy(params, state):
        """Dropping a step's update leaves its accuracy, and compiles nothing new."""
        return float(np.mean([step(params, state, episodes)[3] for episodes in tests]))

    params = jax.tree.map(lambda leaf: leaf.astype(np.float32), initial_parameters(rng))
    state = optimizer.init(params)
    before = test_accuracy(params, state)
    for number in range(steps):
        params, state, loss, accuracy = step(params, state, draw_episodes(rng, by_digit[:7], batch))
        if number % 50 == 0:
            print(f"step {number:4}  loss {loss:.3f}  accuracy {accuracy:.3f}")
    after = test_accuracy(params, state)
    print(f"{WAYS}-way {SHOTS}-shot accuracy on unseen digits: {before:.3f} before training, {after:.3f} after")
    return before, after


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300)
    main(parser.parse_args().steps)
