import pytest
from sklearn.datasets import load_iris

from cutoff.lvq import GLVQ, GMLVQ, LGMLVQ


@pytest.fixture(params=[GLVQ, GMLVQ, LGMLVQ])
def Model(request):
    return request.param


@pytest.fixture(params=["sgd", "waypoint-gradient-descent", "adam", "bfgs", "lbfgs"])
def solver_type(request):
    return request.param


@pytest.fixture
def iris():
    X, y = load_iris(return_X_y=True)
    return (X - X.mean(axis=0)) / X.std(axis=0), y
