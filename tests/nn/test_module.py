import copy
import gc
import pickle
import sys
import weakref
from collections import OrderedDict, deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.transforms.sandbox import sandbox
from tests.nn.layer_cases import ROWS


class Net(nn.Module):
    """It has a list of layers, a shared layer, a tied weight and both kinds of buffer."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4, bias=False)
        self.blocks = nn.ModuleList([nn.Sequential(nn.BatchNorm1d(4), nn.Tanh()), self.first])
        self.last = nn.Linear(4, 4)
        self.last.weight = self.first.weight
        self.register_buffer("shift", np.ones(4, np.float32))
        self.register_buffer("cache", mg.zeros(1), persistent=False)
        self.scale = nn.Parameter(2.0)

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = block(x)
        return self.last(x) * self.scale + self.shift


def train_a_step(model):
    model(ROWS).sum().backward()
    optim.SGD(model.parameters(), lr=0.1).step()


def modules_on_tape(model):
    with mg.Tape() as tape:
        model(ROWS)
    return [record.module for record in tape]


def test_shared_members_are_trained_once_and_saved_under_each_name():
    model, norm = Net(), ["blocks.0.0.weight", "blocks.0.0.bias"]
    statistics = [f"blocks.0.0.{n}" for n in ("running_mean", "running_var", "num_batches_tracked")]
    assert list(dict(model.named_parameters())) == ["scale", "first.weight", *norm, "last.bias"]
    assert list(dict(model.named_buffers())) == ["shift", "cache", *statistics]
    assert list(model.state_dict()) == [
        *["scale", "shift", "first.weight", *norm, *statistics],
        *["blocks.1.weight", "last.weight", "last.bias"],
    ]


def test_apply_goes_from_the_leaves_to_the_root():
    model, seen = nn.Sequential(nn.Sequential(nn.ReLU()), nn.Tanh()), []
    assert model.apply(seen.append) is model
    assert seen == [model[0][0], model[0], model[1], model]


def test_modes_reach_every_layer():
    model = Net()
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())
    with pytest.raises(ValueError, match=r"mg\.fit"):
        model.train([ROWS])


def test_frozen_layers_do_not_train():
    model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 1, bias=False))
    before = model.state_dict()
    train_a_step(model)
    assert [k for k, a in model.state_dict().items() if (a != before[k]).any()] == ["1.weight"]
    model.zero_grad(set_to_none=False)
    assert not model[1].weight.grad.any()
    model.zero_grad()
    assert model[1].weight.grad is None


def test_attributes_can_change_their_kind():
    model = Net()
    model.shift, model.scale, model.cache = nn.Parameter(model.shift), None, np.ones(2)
    del model.blocks, model.last
    assert (
        list(dict(model.named_parameters()))
        == list(model.state_dict())
        == ["shift", "first.weight"]
    )
    assert [buffer.tolist() for buffer in model.buffers()] == [[1, 1]]
    with pytest.raises(TypeError, match=r"nn\.Parameter"):
        model.shift = model.shift * 2


@pytest.mark.parametrize("name", ["", "a.b", "forward", "first"])
def test_a_buffer_needs_a_free_name(name):
    with pytest.raises(KeyError):
        Net().register_buffer(name, mg.zeros(1))


@pytest.mark.parametrize("base", [nn.Module, nn.Sequential])
def test_forgetting_super_init_loses_nothing(base):
    class Forgetful(base):
        def __init__(self):
            self.register_buffer("size", 2)
            self.layer = nn.Linear(2, 2, bias=False)

    assert list(Forgetful().state_dict()) == ["size", "layer.weight"]
    assert not base().state_dict()


@pytest.mark.parametrize("member", [nn.Linear(1, 1), nn.Parameter(1.0)])
@pytest.mark.parametrize(
    "hide",
    [lambda m: [m], lambda m: (1, m), lambda m: {m}, lambda m: deque([m]), lambda m: {"a": [(m,)]}],
)
def test_members_in_plain_containers_are_refused(hide, member):
    model = Net()
    with pytest.raises(TypeError, match=r"Net.extra keeps a .*nn.ModuleList"):
        model.extra = hide(member)
    model.last.extra = []
    model.last.extra.append(hide(member))
    for use in (lambda: list(model.parameters()), model.state_dict, lambda: model(ROWS)):
        with pytest.raises(TypeError, match=r"Linear.extra keeps a .*nn.ModuleList"):
            use()


def test_a_plain_container_may_repeat_members_or_hold_itself():
    model = Net()
    model.order = [model.last, model.blocks[0][0].weight, "word"]
    model.order.append(model.order)
    assert list(model.state_dict()) == list(Net().state_dict())


def test_a_snapshot_is_read_only_and_outlives_training():
    model = Net()
    state = model.state_dict()
    before = copy.deepcopy(state)
    train_a_step(model)
    model.shift.data += 1
    np.testing.assert_equal(state, before)
    assert not any(array.flags.writeable for array in state.values())


@pytest.mark.parametrize("convert", [np.array, mg.Tensor, lambda array: array.tolist()])
def test_loading_copies_values_into_the_same_tensors(convert):
    source, model = Net(), Net()
    train_a_step(source)
    state = {key: convert(array) for key, array in source.state_dict().items()}
    weight = model.first.weight
    assert model.load_state_dict(state) == ([], [])
    state["shift"][0] = 9
    np.testing.assert_equal(model.state_dict(), source.state_dict())
    assert model.last.weight is weight and weight.dtype == np.float32 and weight.requires_grad


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scale": ...}, "missing: scale"),
        ({"extra": 1.0}, "unexpected: extra"),
        ({"last.bias": np.ones(1)}, r"last.bias \(expected shape \(4,\), got \(1,\)\)"),
        ({"last.bias": None}, "expected float32, got object"),
        ({"last.bias": np.ones(4, complex)}, "got complex128"),
        ({"last.bias": np.full(4, 1e300)}, "overflow"),
        ({"last.weight": np.ones((4, 4))}, "tied to first.weight"),
        ({"blocks.0.0.num_batches_tracked": 0.5}, "expected int64"),
    ],
)
def test_a_wrong_state_dict_changes_nothing(change, words):
    model, state = Net(), {**Net().state_dict(), **change}
    before = model.state_dict()
    with pytest.raises(RuntimeError, match=words):
        model.load_state_dict({key: value for key, value in state.items() if value is not ...})
    np.testing.assert_equal(model.state_dict(), before)


def test_the_file_of_another_model_is_named(tmp_path):
    mg.save(Net().state_dict(), tmp_path / "net.safetensors")
    with pytest.raises(ValueError, match=r"(?s)net.safetensors.*missing.*unexpected.*and 3 more"):
        nn.Linear(1, 1).load_state_dict(mg.load(tmp_path / "net.safetensors"))


def test_without_strict_keys_may_differ_but_shapes_may_not():
    layer = nn.Linear(1, 1)
    assert layer.load_state_dict({"bias": [3], "other": 0}, strict=False) == (["weight"], ["other"])
    with pytest.raises(RuntimeError, match="shape"):
        layer.load_state_dict({"bias": [4], "weight": [1]}, strict=False)
    assert layer.bias.item() == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_keeps_its_ties_and_shares_nothing(duplicate):
    model = Net()
    model.precise = nn.Parameter(0.1, dtype="float64")
    paths, before = modules_on_tape(model), model.state_dict()
    twin = duplicate(model)
    assert twin.last.weight is twin.blocks[1].weight and twin.precise.item() == 0.1
    assert modules_on_tape(twin) == paths
    train_a_step(twin)
    np.testing.assert_equal(model.state_dict(), before)


def test_reference_counting_alone_frees_a_trained_model():
    gc.disable()
    try:
        model = Net()
        train_a_step(model)
        alive = [weakref.ref(x) for x in [*model.modules(), *model.parameters()]]
        del model
        assert not any(ref() is not None for ref in alive)
    finally:
        gc.enable()


def test_ops_know_their_module_by_its_path_from_the_outermost():
    model = Net()
    assert modules_on_tape(model) == ["first", "blocks.0.0", "blocks.0.1", "first", "last", "", ""]
    assert modules_on_tape(model.blocks[0]) == ["0", "1"]
    model.blocks[0].append(nn.ReLU())
    assert modules_on_tape(model)[3] == "blocks.0.2"


def test_an_exception_leaves_no_module_running():
    with pytest.raises(ValueError, match="linear"):
        nn.Sequential(Net())(ROWS.T)
    with mg.Tape() as tape:
        mg.exp(1.0)
    assert list(tape.cost().by_module) == [""]
    assert modules_on_tape(nn.Sequential(nn.ReLU())) == ["0"]


def test_each_thread_has_its_own_outermost_module():
    class Delegate(nn.Module):
        def forward(self, x):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(modules_on_tape, nn.Sequential(nn.ReLU())).result()

    assert nn.Sequential(nn.Identity(), Delegate())(ROWS) == ["0"]


def test_a_sandbox_takes_back_every_change():
    model = Net()
    before, paths = model.state_dict(), modules_on_tape(copy.deepcopy(model))
    with sandbox():
        model(ROWS)
        model.eval().register_buffer("new", mg.zeros(1))
        model.shift = model.shift + 1
        model.blocks.insert(0, nn.ReLU())
        model(ROWS)
        del model.last
    np.testing.assert_equal(model.state_dict(), before)
    assert all(module.training for module in model.modules())
    assert modules_on_tape(model) == paths


def test_gradcheck_takes_a_model_and_leaves_it_as_it_was():
    model = Net()
    before = model.state_dict()
    assert mg.gradcheck(model, ROWS, order=2)
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize("make", [nn.ModuleList, lambda layers: nn.Sequential(*layers)])
def test_rows_of_layers_behave_as_lists(make):
    a, b, c, d = (nn.Linear(1, 1, bias=False) for _ in range(4))
    row = make([a, b])
    row.insert(0, c)
    row[-1] = d
    row += [a]
    del row[1]
    assert (list(row), list(row[1:]), row.pop(), len(row)) == ([c, d, a], [d, a], a, 2)
    assert list(row.state_dict()) == ["0.weight", "1.weight"]
    with pytest.raises(IndexError, match=f"{type(row).__name__}: no index 2 among 2 members"):
        row[2]
    with pytest.raises(IndexError, match=f"{type(row).__name__}: no index 2 among 2 members"):
        row[2] = a
    with pytest.raises(TypeError, match="instances of Module"):
        row.append(mg.relu)


def test_containers_with_names_and_with_parameters():
    model = nn.Sequential(OrderedDict(head=nn.ModuleDict({"a": nn.Linear(1, 1, bias=False)})))
    model.add_module("scales", nn.ParameterList([nn.Parameter(1.0), mg.ones(2)]))
    assert list(model.state_dict()) == ["head.a.weight", "scales.0", "scales.1"]
    assert list(model[1:].state_dict()) == ["scales.0", "scales.1"]
    assert "a" in model.head and model[0]["a"] is model.head.a


def test_repr_shows_the_tree_and_the_settings_that_are_not_defaults():
    conv = nn.Conv2d(1, 2, 3, padding="same", bias=False, data_format="NHWC")
    assert repr(nn.Sequential(nn.Sequential(conv), nn.LeakyReLU(0.2))).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (0): Conv2d(in_channels=1, out_channels=2, kernel_size=(3, 3), padding='same', "
        "bias=False, data_format='NHWC')",
        "  )",
        "  (1): LeakyReLU(negative_slope=0.2)",
        ")",
    ]


def calls_made_by(fn):
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        fn()
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.parametrize("kind", [nn.ModuleList, nn.Sequential])
def test_a_row_is_built_in_linear_time(kind):
    def build(count):
        row = kind()
        for _ in range(count):
            assert row.append(nn.ReLU())[-1] is not None
        row.insert(0, nn.Tanh())

    assert calls_made_by(lambda: build(400)) < 11 * calls_made_by(lambda: build(40))


def test_a_shallow_copy_of_a_row_grows_alone():
    row = nn.ModuleList([nn.ReLU()])
    assert len(copy.copy(row).append(nn.Tanh())) == 2 and len(row) == 1
