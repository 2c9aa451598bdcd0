"""What counts as public, as Python expressions that can be evaluated in any version.

Run as a script, it pickles the surface of whichever minigrad it imports.
"""

import importlib
import inspect
import pickle
import sys
from pathlib import Path

import numpy as np

import minigrad as mg

MODULES = {
    "mg": "minigrad",
    "autograd": "minigrad.autograd",
    "linalg": "minigrad.linalg",
    "nn": "minigrad.nn",
    "F": "minigrad.nn.functional",
    "init": "minigrad.nn.init",
    "utils": "minigrad.nn.utils",
    "optim": "minigrad.optim",
    "lr_scheduler": "minigrad.optim.lr_scheduler",
    "data": "minigrad.data",
}
OTHER_NAMES = (
    "mg.__version__",
    "mg.Hardware.measure",
    "kernels.compiled_available",
    "kernels.get_num_threads",
    "kernels.set_num_threads",
    "kernels.use_kernels",
)

# Each public class is instantiated, to see its attributes. A required argument is 2, or else:
ARGUMENTS = {
    "data": "[[1.0]], requires_grad=True",
    "dataset": "np.ones(2)",
    "decoder_layer": "nn.ReLU()",
    "defaults": "{}",
    "encoder_layer": "nn.ReLU()",
    "indices": "[0]",
    "lr_lambda": "abs",
    "milestones": "[1]",
    "optimizer": "optim.SGD([x])",
    "params": "[x]",
    "shape": "(2,)",
}
CALLS = {  # where that is not enough, or would be slow
    "nn.Transformer": "2, 1, 1, 1, 2",
    "data.TensorDataset": "np.ones(2)",
    "nn.Upsample": "2",
    "lr_scheduler.OneCycleLR": "optim.SGD([x]), 1.0, 2",
    "lr_scheduler.SequentialLR": "sgd := optim.SGD([x]), [lr_scheduler.LinearLR(sgd)], []",
}
NOT_MADE_BY_USERS = ("mg.Cost", "mg.GradcheckError")  # so their constructors are internal
ABSTRACT = ("lr_scheduler.LRScheduler",)  # its members are seen in its subclasses

# Objects that users are handed, with the members that are public; None for all of them.
RESULTS = {
    "mg.Tape()": "cost __enter__ __exit__ __getitem__ __iter__ __len__ __repr__ _repr_html_",
    "first_record()": "op shape dtype",
    "mg.op(lambda x: x)": "name forward backward shape cost __call__",
    "mg.no_grad()": "__call__ __enter__ __exit__",
    "mg.detect_anomaly()": "__enter__ __exit__",
    "mg.use_kernels('numpy')": "__enter__ __exit__",
    "mg.gradcheck(mg.exp, x)": "ok max_error kinks culprit __bool__ __repr__ _repr_html_",
    "gradcheck_error()": "report",
    "mg.cost(x * x)": None,
    "mg.summary(nn.ReLU(), x)": None,
    "mg.draw(x * x)": None,
    "mg.backward_steps(x * x)": "__getitem__ __iter__ __len__ __repr__ _repr_html_",
    "mg.backward_steps(x * x)[0]": "record grad arrivals draw __repr__ _repr_html_",
    "mg.backward_steps(x * x)[0].arrivals[0]": "receiver share total",
    "training_history()": None,
    "linalg.slogdet(np.eye(2))": "sign logabsdet __getitem__ __iter__",
    "linalg.eigh(np.eye(2))": "eigenvalues eigenvectors __getitem__ __iter__",
    "linalg.qr(np.eye(2))": "Q R __getitem__ __iter__",
    "linalg.svd(np.eye(2))": "U S Vh __getitem__ __iter__",
    "mg.jit(mg.exp)": "explain __call__",
    "nn.ReLU().register_forward_hook(print)": "remove __enter__ __exit__",
    "nn.ReLU().load_state_dict({})": "missing_keys unexpected_keys __getitem__ __iter__",
}
INTERNAL_MEMBERS = {"data_format"}  # an attribute of layers that neither PyTorch nor the manual has

BINARY = "add sub mul truediv floordiv mod pow matmul and or xor"
UNARY = "neg pos abs invert bool int float index"
OTHER = "eq ne lt le gt ge hash repr format call enter exit len iter contains getitem setitem"
PROTOCOLS = {
    *(f"__{form}{name}__" for name in BINARY.split() for form in ("", "r", "i")),
    *(f"__{name}__" for name in f"{UNARY} {OTHER} delitem".split()),
    *("__array__", "__array_function__", "__array_ufunc__", "_repr_html_", "_repr_svg_"),
}


def first_record():
    with mg.Tape() as tape:
        mg.op(lambda x: x + 1)(mg.ones(2))
    return tape[0]


def gradcheck_error():
    try:
        mg.gradcheck(lambda x: x * x.detach(), np.ones(2))
    except mg.GradcheckError as error:
        return error


def training_history():
    model, batches = mg.nn.Linear(1, 1), mg.data.DataLoader((np.ones((1, 1), "float32"),) * 2)
    optimizer = mg.optim.SGD(model.parameters())
    return mg.fit(model, batches, mg.nn.MSELoss(), optimizer, epochs=1, progress=False)


def evaluate(expression):
    paths = {**MODULES, "kernels": "minigrad.kernels"}
    modules = {name: importlib.import_module(path) for name, path in paths.items()}
    return eval(expression, {**globals(), **modules, "x": mg.Tensor([1.0], requires_grad=True)})


def has(thing, name):
    """Whether `thing` has the member. What `object` gives to everything does not count."""
    if name not in PROTOCOLS:
        return hasattr(thing, name)
    classes = type(thing).__mro__ if name == "__hash__" else type(thing).__mro__[:-1]
    return next((vars(cls)[name] for cls in classes if name in vars(cls)), None) is not None


def parameters(thing):
    """The parameters without annotations, or None if there are none to pin."""
    if not callable(thing):
        return None
    found = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()]
    passes_all_on = [p.kind.name for p in found] == ["VAR_POSITIONAL", "VAR_KEYWORD"]
    return None if passes_all_on else found


def describe():
    """`{expression: {member: parameters or None}}`, for every public module and kind of object."""
    surface, objects = {}, {}
    names = [f"{module}.{name}" for module in MODULES for name in evaluate(module).__all__]
    for name in (*names, *OTHER_NAMES):
        thing = evaluate(name)
        found = None if name in NOT_MADE_BY_USERS else parameters(thing)
        owner, _, member = name.rpartition(".")
        surface.setdefault(owner, {})[member] = found
        if inspect.isclass(thing) and name not in NOT_MADE_BY_USERS + ABSTRACT:
            required = [ARGUMENTS.get(p.name, "2") for p in found or () if is_required(p)]
            objects[f"{name}({CALLS.get(name, ', '.join(required))})"] = None

    for expression, listed in {**objects, **RESULTS}.items():
        thing = evaluate(expression)
        public = {name for name in dir(thing) if not name.startswith("_")} - INTERNAL_MEMBERS
        surface[expression] = {
            # Python calls a protocol's method by position, so its parameters have no public names.
            name: None if name in PROTOCOLS else parameters(getattr(thing, name))
            for name in (listed.split() if listed else sorted(public | PROTOCOLS))
            if has(thing, name)
        }
    return surface


def is_required(parameter):
    return parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR_")


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps((mg.__file__, describe())))
