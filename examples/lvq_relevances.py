"""Draws what LGMLVQ learns from handwritten digits: each class's prototype, and its pixel relevances."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from cutoff.lvq import LGMLVQ

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
model = LGMLVQ(solver_params={"max_runs": 20}, random_state=0).fit(X_train, y_train)
accuracy = model.score(X_test, y_test)

relevances = model.lambda_.diagonal(axis1=1, axis2=2)
figure, (top, bottom) = plt.subplots(
    2, 10, figsize=(11, 2.7), layout="constrained", subplot_kw={"xticks": [], "yticks": []}
)
for digit in range(10):
    prototype_image = top[digit].imshow(model.prototypes_[digit].reshape(8, 8), cmap="gray_r", vmin=0, vmax=16)
    relevance_image = bottom[digit].imshow(relevances[digit].reshape(8, 8), cmap="magma", vmin=0, vmax=relevances.max())
    top[digit].set_title(str(digit))
top[0].set_ylabel("prototype")
bottom[0].set_ylabel("relevance")
figure.colorbar(prototype_image, ax=top, pad=0.01, aspect=10)
figure.colorbar(relevance_image, ax=bottom, pad=0.01, aspect=10)
figure.suptitle(f"LGMLVQ on digits: held-out accuracy {accuracy:.3f}")
figure.savefig("lvq_relevances.png", dpi=100)
print(f"Held-out accuracy {accuracy:.3f}; wrote lvq_relevances.png")
