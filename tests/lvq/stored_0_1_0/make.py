"""How the files beside this one were made: run here with cutoff 0.1.0 and numpy 1.23, whose pickles any numpy opens."""

import json
import pickle
from pathlib import Path

from sklearn.datasets import load_iris

from cutoff import Sweep
from cutoff.lvq import GLVQ, GMLVQ, LGMLVQ, SteepestGradientDescent
from cutoff_adapters.solver import CutoffCallback

X, y = load_iris(return_X_y=True)
in_folder = Sweep("sweep", monitor="val_accuracy", max_epochs=6)


def watched(**options):
    return {"max_runs": 6, "callback": CutoffCallback(**options)}


models = {
    "glvq": GLVQ(distance_type="euclidean", prototype_n_per_class=[1, 2, 1], solver_type=SteepestGradientDescent),
    "gmlvq": GMLVQ(relevance_n_components=2, restore_best=True, force_all_finite="allow-nan"),
    "lgmlvq": LGMLVQ(prototype_n_per_class=2, relevance_localization="class", solver_params={"step_size": 0.01}),
    "glvq_callback": GLVQ(solver_params=watched()),
    "gmlvq_memory_sweep": GMLVQ(solver_params=watched(sweep=Sweep(monitor="val_accuracy"), name="first")),
    "lgmlvq_folder_sweep": LGMLVQ(solver_params=watched(sweep=in_folder, name="first")),
}
answers = {}
for name, model in models.items():
    model.set_params(random_state=0).fit(X[::2], y[::2], X[1::2], y[1::2])
    answers[name] = {"variables": model.get_variables().tolist(), "score": model.score(X, y)}
    for method in "predict", "predict_proba", "decision_function", "transform":
        if hasattr(model, method):
            answers[name][method] = getattr(model, method)(X[::30]).tolist()

in_folder.folder = Path("sweep")  # So that the pickle opens wherever a test puts the folder.
models["unfitted"] = GMLVQ(prototype_n_per_class=2, random_state=0)
for name, model in models.items():
    Path(f"{name}.pickle").write_bytes(pickle.dumps(model))
Path("answers.json").write_text(json.dumps(answers) + "\n")
