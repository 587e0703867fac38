"""A sweep of an unmodified script under `cutoff run`, repeated after a bug fix and compared with full training.

    python benchmarks/script_sweep.py [SEED]

The script trains a small network on scikit-learn's digits. The first version validates on its training data.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

SCRIPT = """
import argparse
import numpy as np

parser = argparse.ArgumentParser()
for name, option_type in {"lr": float, "decay": float, "epochs": int}.items():
    parser.add_argument(f"--{name}", type=option_type)
options = parser.parse_args()
X, y = np.load("X.npy"), np.load("y.npy")
train, held_out = slice(0, 1200), slice(0, 600)
random = np.random.default_rng(0)
W, V = random.normal(0, 0.1, (64, 256)), random.normal(0, 0.1, (256, 10))

def predict_batch(x):
    hidden = np.maximum(x @ W, 0)
    exponentials = np.exp(hidden @ V - (hidden @ V).max(1, keepdims=True))
    return hidden, exponentials / exponentials.sum(1, keepdims=True)

for epoch in range(options.epochs):
    for batch in random.permutation(1200).reshape(-1, 2):
        hidden, error = predict_batch(X[train][batch])
        error[range(2), y[train][batch]] -= 1
        W -= options.lr * (X[train][batch].T @ (error @ V.T * (hidden > 0)) / 2 + options.decay * W)
        V -= options.lr * (hidden.T @ error / 2 + options.decay * V)
    loss = -np.log(predict_batch(X[held_out])[1][range(len(y[held_out])), y[held_out]] + 1e-12).mean()
    print(f"Epoch {epoch}: val loss {loss:.5f}")
"""
EPOCHS = 40
CUTOFF = [sys.executable, "-m", "cutoff"]


def run_configurations(lines, prefix):
    """Run two at a time. Return the output, and the CPU time of all processes."""
    cpu_start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = ["xargs", "-P", "2", "-L", "1", *prefix, sys.executable, "train.py", "--epochs", str(EPOCHS)]
    result = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True, check=True)
    return result, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_start


def run_sweep(label, lines):
    result, cpu_seconds = run_configurations(lines, [*CUTOFF, "run", "--sweep", "runs", "--monitor", "val_loss", "--"])
    status = json.loads(subprocess.check_output([*CUTOFF, "status", "runs", "--json"]))
    trained_epochs = result.stdout.count("Epoch")
    print(f"{label}: {status['best_run']} wins with {status['best_value']}, CPU {cpu_seconds:.1f} s")
    print(
        f"    measured saving: {len(lines) * EPOCHS - trained_epochs} epochs; status reports {status['epochs_saved']:g}"
    )
    for message in re.findall(".*(?:set aside|warning).*", result.stderr):
        print(f"    {message}")


def run_benchmark(seed):
    images, labels = load_digits(return_X_y=True)
    np.save("X.npy", images / 16)
    np.save("y.npy", labels)
    lines = [
        f"--lr {lr} --decay {decay}" for lr in (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1) for decay in (0, 1e-3, 0.03)
    ]
    lines = np.random.default_rng(seed).permutation(lines).tolist()
    Path("train.py").write_text(SCRIPT)
    run_sweep("with data leak", lines)
    Path("train.py").write_text(SCRIPT.replace("slice(0, 600)", "slice(1200, None)"))
    run_sweep("after the fix", lines)

    results = {line: run_configurations([line], []) for line in lines}
    best_losses = {
        line: min(map(float, re.findall(r"loss (\S+)", result.stdout))) for line, (result, _) in results.items()
    }
    best_line = min(best_losses, key=best_losses.get)
    cpu_seconds = sum(seconds for _, seconds in results.values())
    print(
        f"uncut: {best_line} wins with {best_losses[best_line]}, CPU {cpu_seconds:.1f} s, {len(lines) * EPOCHS} epochs"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        run_benchmark(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
