"""Conversion of the LVQ estimators' earlier pickle states to the current format.

Releases 0.1.0 and 0.2.0 pickled an estimator's `__dict__`, with no format number. Format 1 is a dict of:

    format_version     1
    fitted_state       the arrays and builtin values behind the private attributes; empty before the first fit
    any other key      a constructor parameter, a public fitted attribute, or an attribute that other code added

`random_state_` is the dict from `RandomState.get_state`, or a generator that is used as it is.
"""

from typing import Any, NamedTuple

from cutoff.errors import FormatError

type State = dict[str, Any]

FORMAT_VERSION = 1

# From the private attributes of 0.2.0 to the keys of `fitted_state`.
_FITTED_STATE_KEYS = {
    "_variables": "variables",
    "_n_prototype_values": "prototype_value_count",
    "_matrices_shape": "matrices_shape",
    "_owner": "matrix_indices",
    "_root": "is_euclidean",
    "_unit_norm": "unit_norm",
    "_sharpness": "inverse_temperatures",
    "_n_features_out": "output_feature_count",
}


class LegacySpectrum(NamedTuple):
    """Receives a pickled `Spectrum` of 0.2.0."""

    omega: Any
    eigenvalues: Any
    eigenvectors: Any


class LegacySpectrumCache:
    """Receives a pickled `LatestSpectrum` of 0.2.0."""

    def __init__(self, spectrum: LegacySpectrum | None = None) -> None:
        self._spectrum = spectrum


def migrate_estimator_state(state: State) -> State:
    """Return the state of a GLVQ, GMLVQ or LGMLVQ from any release in the current format. `state` is not modified."""
    if "fitted_state" not in state:
        return _migrate_from_0_2_0(_migrate_from_0_1_0(state))
    if state["format_version"] > FORMAT_VERSION:
        raise FormatError(
            f"The model was pickled in format {state['format_version']}, and this release of cutoff reads formats up "
            f"to {FORMAT_VERSION}. Upgrade cutoff-act."
        )
    return state


def _migrate_from_0_1_0(state: State) -> State:
    """Return the state in the layout of 0.2.0, or unchanged if it has that layout. The model remains uncalibrated."""
    defaults: State = {"class_weight": None, "max_iter": None}
    if "relevance_init" in state:
        defaults["relevance_regularization"] = 0
    if "_variables" in state:
        defaults |= {"class_weight_": None, "regularization_": 0.0, "_sharpness": None}
    state = defaults | state
    state.pop("lambda_", None)
    eigenvalues = state.pop("eigenvalues_", None)
    eigenvectors = state.pop("omega_hat_", None)
    if eigenvalues is not None and "_variables" in state:
        # The stored eigenvectors are retained, because recomputing them could change their signs.
        omega_shape = state["_matrices_shape"][1:] if eigenvalues.ndim == 1 else state["_matrices_shape"]
        omega = state["_variables"][state["_n_prototype_values"] :].reshape(omega_shape).copy()
        state["_spectrum"] = LegacySpectrumCache(LegacySpectrum(omega, eigenvalues, eigenvectors))
    return state


def _migrate_from_0_2_0(state: State) -> State:
    """Return the state in format 1."""
    state = dict(state)
    fitted_state = {key: state.pop(name) for name, key in _FITTED_STATE_KEYS.items() if name in state}
    spectrum = state.pop("_spectrum", LegacySpectrumCache())._spectrum
    if "relevance_init" in state and fitted_state:
        fitted_state["eigendecomposition"] = spectrum._asdict() if spectrum else {}
    state.pop("_objective", None)  # It is derived from the constructor parameters.
    return state | {"format_version": 1, "fitted_state": fitted_state}
