"""Arrays for kernels: an address and a shape, with no reference count.

numba counts references whenever a row of an array is taken, and on short rows that costs more than the
arithmetic. Kernels never allocate, and Python holds every buffer until they return, so they need no counts.
An entry point therefore first converts its arrays to views. A view is C-ordered and has `len`, `shape`,
and an index or a slice of its first axis. No index may be negative, and none is checked.
"""

import operator
from typing import Any

from llvmlite import ir

from cutoff.lvq.kernels.jit import extension, intrinsic, types


class View(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype = dtype
        self.ndim = ndim
        super().__init__(f"View({dtype}, {ndim})")


def _create_data_model(manager: Any, value_type: View) -> Any:
    members = [("data", types.CPointer(value_type.dtype)), ("shape", types.UniTuple(types.intp, value_type.ndim))]
    return extension.models.StructModel(manager, value_type, members)


extension.register_model(View)(_create_data_model)
extension.make_attribute_wrapper(View, "data", "data")
extension.make_attribute_wrapper(View, "shape", "shape")


def emit_address(builder: Any, value: Any, offset: Any) -> Any:
    """Emit the address of a view's element, indexed as in `flat`."""
    return builder.gep(builder.extract_value(value, 0), [offset])


def _build_struct(context: Any, builder: Any, value_type: Any, members: list[Any]) -> Any:
    value = ir.Constant(context.get_value_type(value_type), None)
    for index, member in enumerate(members):
        value = builder.insert_value(value, member, index)
    return value


def _get_view_type(value_type: Any) -> Any:
    if isinstance(value_type, types.Array):
        return View(value_type.dtype, value_type.ndim)
    if isinstance(value_type, types.BaseNamedTuple):
        return types.NamedTuple([_get_view_type(member) for member in value_type.types], value_type.instance_class)
    return value_type


def _emit_view(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    if isinstance(value_type, types.Array):
        array = context.make_array(value_type)(context, builder, value)
        members = [array.data, array.shape]
    elif isinstance(value_type, types.BaseNamedTuple):
        members = [
            _emit_view(context, builder, member, builder.extract_value(value, index))
            for index, member in enumerate(value_type.types)
        ]
    else:
        return value
    return _build_struct(context, builder, _get_view_type(value_type), members)


@intrinsic
def as_view(_typing: Any, argument: Any) -> Any:
    """Convert an array to a view, or each array in a named tuple."""

    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _emit_view(context, builder, argument, values[0])

    return _get_view_type(argument)(argument), generate_code


@intrinsic
def _make_view(_typing: Any, parent: Any, offset: Any, shape: Any) -> Any:
    """Return the view of `shape` that starts `offset` elements into `parent`."""
    value_type = View(parent.dtype, len(shape))

    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _build_struct(context, builder, value_type, [emit_address(builder, values[0], values[1]), values[2]])

    return value_type(parent, types.intp, shape), generate_code


def _get_length(view: Any) -> Any:
    return (lambda view: view.shape[0]) if isinstance(view, View) else None


def _get_item(view: Any, index: Any) -> Any:
    if not isinstance(view, View):
        return None

    def get_element(view: Any, index: Any) -> Any:
        return view.data[index]

    def get_row(view: Any, index: Any) -> Any:
        return _make_view(view, index * view.shape[1], (view.shape[1],))

    def get_matrix(view: Any, index: Any) -> Any:
        return _make_view(view, index * view.shape[1] * view.shape[2], (view.shape[1], view.shape[2]))

    def slice_elements(view: Any, index: Any) -> Any:
        return _make_view(view, index.start, (min(index.stop, len(view)) - index.start,))

    def slice_rows(view: Any, index: Any) -> Any:
        return _make_view(view, index.start * view.shape[1], (min(index.stop, len(view)) - index.start, view.shape[1]))

    if isinstance(index, types.SliceType):
        return [slice_elements, slice_rows][view.ndim - 1]
    return [get_element, get_row, get_matrix][view.ndim - 1]


def _set_item(view: Any, index: Any, value: Any) -> Any:
    def set_element(view: Any, index: Any, value: Any) -> None:
        view.data[index] = value

    return set_element if isinstance(view, View) and view.ndim == 1 else None


for _operation, _implementation in (len, _get_length), (operator.getitem, _get_item), (operator.setitem, _set_item):
    extension.overload(_operation, strict=False, jit_options={"forceinline": True})(_implementation)
