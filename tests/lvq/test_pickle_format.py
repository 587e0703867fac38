"""An estimator pickles versioned plain data, and earlier states and class paths are migrated."""

import copy
import io
import pickle
import pkgutil

import numpy as np
import pytest

from cutoff.lvq import GLVQ, GMLVQ
from cutoff.migrations.classes import MOVED_CLASSES
from cutoff.migrations.lvq import FORMAT_VERSION, migrate_estimator_state


class RecordingUnpickler(pickle.Unpickler):
    def __init__(self, payload):
        super().__init__(io.BytesIO(payload))
        self.class_paths = set()

    def find_class(self, module, name):
        self.class_paths.add(f"{module}:{name}")
        return super().find_class(module, name)


def test_the_pickle_references_only_the_estimator_class_and_numpy_arrays(Model, iris):
    model = Model(random_state=0).fit(*iris)
    getattr(model, "eigenvalues_", None)  # Fills the cache of the eigendecomposition.
    unpickler = RecordingUnpickler(pickle.dumps(model))
    loaded = unpickler.load()

    other_paths = {path for path in unpickler.class_paths if not path.startswith(("numpy:", "numpy._core."))}
    assert other_paths == {f"cutoff.lvq.models:{Model.__name__}"}
    np.testing.assert_equal(loaded.__getstate__(), model.__getstate__())
    assert vars(loaded).keys() == vars(model).keys()


def test_the_state_has_a_version_the_parameters_and_no_private_attribute(Model, iris):
    for model in Model(), Model().fit(*iris):
        state = model.__getstate__()
        assert state["format_version"] == FORMAT_VERSION
        assert model.get_params().items() <= state.items()
        assert not [key for key in state if key.startswith("_")]


@pytest.mark.parametrize("seed", [None, 0, np.random.RandomState(np.random.PCG64(0))])
def test_the_random_state_is_restored(iris, seed):
    model = GLVQ(random_state=seed).fit(*iris)
    loaded = pickle.loads(pickle.dumps(model))
    assert (loaded.random_state_ is loaded.random_state) == (model.random_state_ is seed)
    assert loaded.random_state_.random_sample() == model.random_state_.random_sample()


def test_added_attributes_and_output_configuration_are_restored(iris):
    model = GMLVQ().set_output(transform="pandas").fit(*iris)
    model.note = "baseline"
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.note == "baseline"
    assert loaded.transform(iris[0]).equals(model.transform(iris[0]))


def test_a_newer_format_is_rejected():
    state = GLVQ().__getstate__() | {"format_version": FORMAT_VERSION + 1}
    with pytest.raises(ValueError, match=f"pickled in format {FORMAT_VERSION + 1}"):
        GLVQ().__setstate__(state)


@pytest.mark.parametrize("shape", [(2, 2), (1, 2, 2)], ids=["GMLVQ", "LGMLVQ"])
def test_migration_retains_the_eigenvectors_of_0_1_0_and_does_not_modify_its_input(shape):
    state = {
        "relevance_init": "identity",
        "_variables": np.arange(8.0),
        "_n_prototype_values": 4,
        "_matrices_shape": (1, 2, 2),
        "eigenvalues_": np.ones(shape[:-1]),
        "omega_hat_": -np.ones(shape),
    }
    original = copy.deepcopy(state)
    cache = migrate_estimator_state(state)["fitted_state"]["eigendecomposition"]

    np.testing.assert_array_equal(cache["omega"], np.arange(4.0, 8.0).reshape(shape), strict=True)
    np.testing.assert_array_equal(cache["eigenvectors"], original["omega_hat_"])
    np.testing.assert_equal(state, original)


@pytest.mark.parametrize(("old_path", "new_path"), MOVED_CLASSES.items())
def test_pickle_resolves_every_moved_class(old_path, new_path):
    assert pickle.Unpickler(io.BytesIO()).find_class(*old_path.split(":")) is pkgutil.resolve_name(new_path)
