"""However a step reaches a value that changes between calls, it never gives a stale one.

A way is a line of three parts: what `o` is, how the step reads a number, and how that number is
then set to `v`. With no third part, reading it changes it. A way runs in a fresh module, once
plain and once jitted. The jitted step may run plain, if it says why.
"""

import decimal
import sys
import types
import warnings

import numpy as np
import pytest

import minigrad as mg
from tests.helpers import needs_numba

pytestmark = needs_numba

PRELUDE = """
import abc, argparse, array, bisect, builtins, collections, configparser, contextlib, contextvars
import copy, ctypes, dataclasses, datetime, decimal, enum, fractions, functools, gc, heapq
import importlib, inspect, io, itertools, json, logging, math, mmap, operator, os, pathlib, pickle
import queue, random, re, sqlite3, statistics, string, struct, sys, threading, time, types, weakref
import typing
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace as NS
import numpy as np
import minigrad as mg
from minigrad import nn, optim

K, name, this = 1.0, "k", sys.modules[__name__]
fused = mg.op(elementwise=True, fused=True)
def set_rate(optimizer, v): optimizer.param_groups[0]["lr"] = v
class Box:
    def __init__(self, k=1.0): self.k = k
    def get(self): return self.k
    def times(self, n): return self.k * n
    twice = functools.partialmethod(times, 2)
    prop = property(get)
    cached = functools.cached_property(get)
    by_getter = property(operator.attrgetter("k"))
    __match_args__ = ("k",)
@typing.runtime_checkable
class HasBias(typing.Protocol):
    bias: float
class Config:
    k = 1.0
    @classmethod
    def get(cls): return cls.k
    @staticmethod
    def static(): return K
class Child(Config):
    def inherited(self): return super().k
class Slots: __slots__ = ("k", "__dict__")
class Meta(type):
    k = 1.0
    prop = property(lambda cls: K)
    def __getitem__(cls, key): return K
    def __len__(cls): return int(K)
    def __instancecheck__(cls, other): return K > 2
class Classy(metaclass=Meta): pass
class Descriptor:
    k = 1.0
    def __get__(self, instance, owner): return self.k
class Described: k = Descriptor()
class Proxy:
    def __init__(self, inner): self.inner = inner
    def __getattr__(self, name): return getattr(self.inner, name)
class Intercepting(Box):
    def __getattribute__(self, name): return object.__getattribute__(self, name.replace("_k", "k"))
class Special(Box):
    def __float__(self): return self.k
    def __index__(self): return int(self.k)
    def __bool__(self): return self.k > 2
    def __iter__(self): yield self.k
    def __contains__(self, n): return n < self.k
    def __lt__(self, n): return self.k < n
    def __radd__(self, n): return self.k + n
    def __format__(self, spec): return str(self.k)
    def __array__(self, dtype=None, copy=None): return np.array([self.k])
    def __enter__(self): return self.k
    def __exit__(self, *error): pass
class Missing(dict):
    def __missing__(self, key): return K
class AttrDict(dict): __getattr__ = dict.__getitem__
class Number(float): k = 1.0
class Text(str): k = 1.0
class Pair(tuple): k = 1.0
class Items(list): k = 1.0
class Tagged(np.ndarray): k = 1.0
class Mode(enum.Enum): A = 1
class Abstract(abc.ABC): pass
@dataclasses.dataclass
class Settings: k: float = 1.0
@dataclasses.dataclass(frozen=True)
class Frozen: inner: object
class Scaled(nn.Module):
    k = 1.0
    def forward(self, x): return x * self.k
def put(o, **attributes):
    for key, value in attributes.items(): setattr(o, key, value)
    return o
def cell():
    k = 1.0
    return lambda: k
def default(k=1.0, *, key=1.0): return k * key
def read_global(*args): return K
def forever():
    while True: yield K
def counting(n=0):
    while True: yield (n := n + 1)
async def coroutine(): return K
def finish(coroutine):
    try: coroutine.send(None)
    except StopIteration as stop: return stop.value
def matched(o):
    match o:
        case Box(k) | {"k": k} | [k, *_] | NS(k=k): return k
def entered(o):
    with o as k: return k
def imported():
    from reach_way import K
    return K
def caught(o):
    try: return o.late
    except AttributeError: return 1.0
def class_body():
    class Local: k = K
    return Local.k
def in_thread(fn):
    got = []
    thread = threading.Thread(target=lambda: got.append(fn()))
    thread.start(), thread.join()
    return got[0]
def filled(q):
    for n in range(20): q.put(n)
    return q
def written(text):
    path.write_text(str(text))
    return path
def raised(o):
    try: raise o
    except ValueError as error: return error.args[0]
"""

WAYS = """
# Globals, by odd routes
0 | globals()[name.upper()] | K = v
0 | vars(this)[name.upper()] | K = v
0 | sys.modules[__name__].K | K = v
0 | importlib.import_module(__name__).K | K = v
0 | __import__(__name__).K | K = v
0 | imported() | K = v
0 | eval("K") | K = v
compile("K", "", "eval") | eval(o) | K = v
0 | default.__globals__["K"] | K = v
0 | sys._getframe().f_globals["K"] | K = v
0 | inspect.currentframe().f_globals["K"] | K = v
0 | class_body() | K = v
0 | abs(-1.0) | abs = lambda n, v=v: v
0 | this.__dict__.get("late", 1.0) | late = v
0 | getattr(this, "late", 1.0) | late = v
put(this, __getattr__=lambda name: K) | this.lazy | K = v
0 | sum(K for _ in "a") | K = v
0 | [[K for _ in "a"] for _ in "b"][0][0] | K = v
# Functions, closures and generators
cell() | o() | o.__closure__[0].cell_contents = v
cell() | o.__closure__[0].cell_contents | o.__closure__[0].cell_contents = v
default | o() | o.__defaults__ = (v,)
default | o() | o.__kwdefaults__["key"] = v
default | inspect.signature(o).parameters["k"].default | o.__defaults__ = (v,)
lambda: 1.0 | o() | o.__code__ = eval(f"lambda: {v}").__code__
put(default, k=1.0) | o.k | o.k = v
default | len(o.__name__) | o.__name__ = "a" * int(v)
forever() | next(o) | K = v
counting() | next(o)
counting().__next__ | o()
iter(range(99)) | next(o)
iter([*range(99)]) | next(o)
itertools.cycle([1, 2, 3, 4]) | next(o)
itertools.chain([1] * 3, range(99)) | [n for n, _ in zip(o, "a")][0]
map(read_global, range(99)) | next(o) | K = v
iter(read_global, None) | next(o) | K = v
0 | finish(coroutine()) | K = v
contextlib.contextmanager(lambda: (yield K)) | entered(o()) | K = v
# Classes, descriptors and metaclasses
Child() | o.k | Config.k = v
Child() | o.k | Child.k = v
Child() | o.k | o.k = v
Child() | o.inherited() | Config.k = v
Child() | type(o).k | Config.k = v
Child() | o.__class__.__mro__[1].k | Config.k = v
Child() | o.k | o.__class__ = type("Other", (), {"k": v})
Child | o.k | Child.__bases__ = (type("Other", (Config,), {"k": v}),)
Child.get | o() | Config.k = v
optim.SGD([nn.Parameter(x)], 1.0) | vars(o)["param_groups"][0]["lr"] | o.param_groups[0]["lr"] = v
optim.SGD([nn.Parameter(x)], 1.0) | len(repr(o)) | o.param_groups[0]["lr"] = 10**v
Child | o().k | Child.__bases__ = (type("Other", (Config,), {"k": v}),)
Child() | getattr(o, "z", 1.0) | Child.__getattr__ = lambda self, name, v=v: v
Child() | o.k | Child.__getattribute__ = lambda _, x, v=v: v if x == "k" else getattr(Child, x)
Child() | o.get() | o.get = type("Other", (Config,), {"k": v}).get
nn.Sequential(nn.ReLU()) | o(x) | o[0].__class__ = nn.Tanh if v == 3 else nn.Sigmoid
Config | o.static() | K = v
Config | vars(o)[name] | Config.k = v
Config | o.__dict__["k"] | Config.k = v
Config | o().k | Config.k = v
Config | len(o.__subclasses__()) | globals()[f"c{v}"] = type("Other", (Config,), {})
Box() | o.prop | o.k = v
Box() | o.by_getter | o.k = v
Box() | o.cached | o.k = v; del o.cached
Box() | o.twice() | o.k = v
Box() | o.get() | Box.get = lambda self, v=v: v
Box() | o.get() | o.get = lambda v=v: v
Box() | o.k | Box.k = property(lambda self, v=v: v)
Box() | o.k | o.__dict__ = {"k": v}
Box().get | o() | o.__self__.k = v
Box() | sum(vars(o).values()) | o.more = v
Box() | len(dir(o)) | setattr(o, f"a{v}", v)
Box() | hasattr(o, "late") | o.late = v
Box() | caught(o) | o.late = v
Box() | object.__getattribute__(o, name) | o.k = v
Box() | inspect.getattr_static(o, name) | o.k = v
Box() | o.__getstate__()["k"] if sys.version_info > (3, 11) else o.k | o.k = v
Box() | o.__reduce_ex__(2)[2]["k"] | o.k = v
Box() | len(type(o).__name__) | Box.__name__ = "aa" * int(v)
Box() | o.get.__func__.__doc__ is None | Box.get.__doc__ = "a"
Box() | callable(o) | Box.__call__ = Box.get
Box() | isinstance(o, Abstract) | Abstract.register(Box)
put(Slots(), k=1.0) | o.k | o.k = v
put(Slots(), k=1.0) | Slots.k.__get__(o) | o.k = v
Classy | o.k | Meta.k = v
Classy | o.prop | K = v
Classy | o["a"] | K = v
Classy | len(o) | K = v
Classy | isinstance(1, o) | K = v
Described() | o.k | vars(Described)["k"].k = v
Proxy(Box()) | o.k | o.inner.k = v
Intercepting() | o._k | o.k = v
put(Mode.A, k=1.0) | Mode(1).k | o.k = v
put(Mode.A, k=1.0) | o.k | o.k = v
Number(2) | o.k | o.k = v
Text("a") | o.k | o.k = v
Pair() | o.k | o.k = v
Items() | o.k | o.k = v
ValueError(1.0) | raised(o) | o.args = (v,)
# Special methods and syntax
Special() | math.sqrt(o) | o.k = v
Special() | len(range(o)) | o.k = v
Special() | 2 if o else 1 | o.k = v
Special() | [*o][0] | o.k = v
Special() | 2 in o | o.k = v
Special() | o < 2 | o.k = v
Special() | sum([o]) | o.k = v
Special() | f"{o}" | o.k = v
Special() | np.asarray(o)[0] | o.k = v
Special() | entered(o) | o.k = v
Special() | float(o) | Special.__float__ = lambda self, v=v: v
Box() | bool(o) | Box.__len__ = lambda self: 0
Box() | matched(o) | o.k = v
NS(k=1.0) | matched(o) | o.k = v
{"k": 1.0} | matched(o) | o["k"] = v
[1.0, 2.0] | matched(o) | o[0] = v
Box() | "{0.k}".format(o) | o.k = v
Box() | "{b.k}".format_map({"b": o}) | o.k = v
{"k": 1.0} | "%(k)s" % o | o["k"] = v
{"k": 1.0} | string.Template("$k").substitute(o) | o["k"] = v
NS(k=1.0) | repr(o)[12:15] | o.k = v
[1.0] | f"{o}"[1:-1] | o[0] = v
{"k": 1.0} | default(**o) | o["k"] = v
[1.0] | default(*o) | o[0] = v
[NS(k=1.0)] | o == [NS(k=1.0)] | o[0].k = v
# Containers
{"a": 1.0, "b": 2.0} | o[sorted(o, key=o.get)[0]] | o["a"] = v
{"a": 1.0, "b": 2.0} | next(iter(o.values())) | o["a"] = o.pop("a")
{"a": 1.0} | o.get("late", 1.0) | o["late"] = v
{"a": 1.0} | "late" in o | o["late"] = v
{"a": 1.0} | {**o}["a"] | o["a"] = v
(d := {"a": 1.0}).values() | sum(o) | d["a"] = v
(d := {"a": 1.0}).get | o("a") | d["a"] = v
(d := {"a": 1.0}).__getitem__ | o("a") | d["a"] = v
types.MappingProxyType(d := {"a": 1.0}) | o["a"] | d["a"] = v
{(b := Box()): 0} | next(iter(o)).k | b.k = v
frozenset([b := Box()]) | [*o][0].k | b.k = v
{1.0} | max(o) | o.add(v)
([[1.0]],) | o[0][0][0] | o[0][0][0] = v
[0.0] | math.copysign(1, o[0]) | o[0] = -0.0
[1] | isinstance(o[0], bool) | o[0] = True
[1.0] * 300 | o[234] | o[234] = v
[1.0] * 300 | sum(o) | o[234] = v
[1.0] * 300 | len(o) | o.append(v)
[1.0] * 300 | o[-1] | o.append(v)
[1.0] * 300 | o[2:4][1] + len(o) | o[3] = v
dict.fromkeys(range(300), 1.0) | o[7] + o.get(8) | o[8] = v
[Box() for _ in range(100)] | o[len(o) // 2].k | o[50].k = v
slice(b := Box()) | o.stop.k | b.k = v
collections.deque([1.0], 1) | o[0] | o.append(v)
collections.deque([], 1) | o.maxlen | o.__init__([], int(v))
np.dtype([("a", "f4")]) | len(o.names[0]) | o.names = ("a" * int(v),)
np.random.seed(1) | int(np.random.get_state()[1][0]) | np.random.seed(int(v))
collections.OrderedDict(a=1.0, b=2.0) | [*o.values()][0] | o.move_to_end("a")
collections.defaultdict(read_global) | o.default_factory() | o.default_factory = lambda v=v: v
collections.ChainMap({}, {"a": 1.0}) | o["a"] | o.maps[0]["a"] = v
collections.Counter("a") | o.most_common(1)[0][1] | o["b"] = v
collections.UserList([1.0]) | o[0] | o[0] = v
collections.namedtuple("Point", "k")([1.0]) | o.k[0] | o.k[0] = v
Missing() | o["a"] | K = v
AttrDict(k=1.0) | o.k | o["k"] = v
[1.0, 4.0] | bisect.bisect(o, 2) | o[0] = v
[1.0] | heapq.nlargest(1, o)[0] | o.append(v)
[1.0] | statistics.fmean(o) | o.append(v)
[*range(20)] | o.pop()
Settings() | dataclasses.astuple(o)[0] | o.k = v
Settings() | dataclasses.replace(o).k | o.k = v
Frozen(Box()) | o.inner.k | o.inner.k = v
argparse.Namespace(k=1.0) | o.k | o.k = v
# operator, functools, copies
Box() | operator.attrgetter(name)(o) | o.k = v
operator.attrgetter("k") | o(Config) | Config.k = v
operator.methodcaller("get") | o(Config) | Config.get = lambda v=v: v
operator.methodcaller("times", b := Special()) | o(Box(np.ones(1)))[0] | b.k = v
[Box()] | sum(map(getattr, o, ["k"])) | o[0].k = v
Box() | functools.reduce(getattr, "k.real".split("."), o) | o.k = v
functools.partial(getattr, b := Box(), "k") | o() | b.k = v
functools.partial(default, k=1.0) | o() | o.keywords["k"] = v
functools.lru_cache(read_global) | o() | K = v; o.cache_clear()
(f := functools.lru_cache(read_global), f())[0] | o() | K = v; o.cache_clear()
functools.cache(Box) | o().k | o().k = v
functools.singledispatch(default) | o(1) | o.register(int, lambda n, v=v: v)
Box() | copy.copy(o).k | o.k = v
Box([1.0]) | copy.deepcopy(o).k[0] | o.k[0] = v
Box() | pickle.loads(pickle.dumps(o)).k | o.k = v
{"k": 1.0} | json.loads(json.dumps(o))["k"] | o["k"] = v
# Weak references, threads, contexts
weakref.ref(b := Box()) | o().k | b.k = v
weakref.ref(b := Box()) | o() is None | b = None
weakref.proxy(b := Box()) | o.k | b.k = v
weakref.WeakValueDictionary(a=(b := Box())) | o["a"].k | b.k = v
weakref.WeakKeyDictionary({Box: 1.0}) | o[Box] | o[Box] = v
contextvars.ContextVar("k", default=1.0) | o.get() | o.set(v)
contextvars.ContextVar("k", default=[1.0]) | o.get()[0] | o.get()[0] = v
(f := functools.lru_cache(1)(lambda n: K), f(0))[0] | o(0) | K = v; o(1)
functools.lru_cache(abs) | 1.0 + o.cache_info().hits | o(0); o(0)
fused(lambda a: a * K) | o(mg.ones(())) | K = v
fused(lambda a: a + K) | mg.scan(lambda c, _: (o(c), None), mg.ones(()), length=9)[0] | K = v
contextvars.ContextVar("k") | contextvars.copy_context().get(o, 1.0) | o.set(v)
put(threading.local(), k=1.0) | o.k | o.k = v
threading.Event() | o.is_set() | o.set()
threading.Lock() | o.locked() | o.acquire(False)
0 | in_thread(read_global) | K = v
ThreadPoolExecutor(1) | o.submit(read_global).result() | K = v
filled(queue.SimpleQueue()) | o.get()
filled(queue.Queue()) | o.qsize() | o.get()
# Objects of C types, files, the process
bytearray(b"a") | o[0] | o[0] = int(v)
np.array(["a" * 40], np.dtypes.StringDType()) | ord(o[0][0]) | o[0] = chr(97 + int(v)) * 40
np.array([([1.0],)], [("k", object)]) | o["k"][0][0] | o["k"][0][0] = v
importlib.import_module("scipy.sparse").dok_array(np.eye(2)) | o[0, 0] | o[0, 0] = v
abc.ABCMeta("X", (), {"k": 1.0})() | (lambda: o)().k | type(o).k = v
abc.ABCMeta("X", (), {}) | isinstance(Box(), o) | o.register(Box)
abc.ABCMeta("X", (), {}) | issubclass(Box, o) | o.register(Box)
abc.ABCMeta("X", (), {}) | isinstance(b := Box(), o) and isinstance(b, o) | o.register(Box)
collections.namedtuple("P", "k", defaults=[1.0]) | o().k | o.__new__.__defaults__ = (v,)
(d := collections.OrderedDict(), setattr(d, "k", 1.0))[0] | o.k | o.k = v
(g := mg.grad(abs), setattr(g, "k", 1.0))[0] | (lambda: o)().k | o.k = v
Box() | isinstance(o, HasBias) | o.bias = v
memoryview(bytearray(b"a")) | o[0] | o[0] = int(v)
array.array("d", [1.0]) | o[0] | o[0] = v
bytearray(8) | struct.unpack("d", o)[0] | o[:] = struct.pack("d", v)
ctypes.c_double(1.0) | o.value | o.value = v
(ctypes.c_double * 1)() | o[0] | o[0] = v
mmap.mmap(-1, 1) | o[0] | o[0] = int(v)
io.StringIO("1") | o.getvalue() | o.write("2")
sqlite3.connect(":memory:") | len([*o.iterdump()]) | o.execute(f"create table t{v:.0f}(a)")
written(1) | o.read_text() | written(v)
written(1) | o.stat().st_size | written(v)
str(written(1)) | np.loadtxt(o) | written(v)
str(written(1)) | np.fromfile(o, sep=" ")[0] | written(v)
str(written(1)) | os.path.exists(o) | path.unlink(True)
str(written(1)) | [*io.FileIO(o)][0] | written(v)
np.memmap(written(1), "u1") | o[0] | o[0] = v
0 | os.getenv("REACH_WAY", 1) | patch.setenv("REACH_WAY", str(v))
0 | len(sys.argv) | patch.setattr(sys, "argv", [*sys.argv, "a"])
0 | math.tau | patch.setattr(math, "tau", v)
logging.Logger("way", 1) | o.getEffectiveLevel() | o.setLevel(int(v))
logging.Logger("way", 1) | o.isEnabledFor(2) | o.setLevel(int(v)); o._cache.clear()
put(logging.getLogger("way"), k=1.0) | logging.getLogger("way").k | o.k = v
0 | decimal.Decimal(1) / 3 | decimal.getcontext().prec = int(v)
0 | np.get_printoptions()["precision"] | np.set_printoptions(int(v))
0 | len(str(np.array([1 / 3]))) | np.set_printoptions(int(v))
0 | np.geterr()["over"] == "warn" | np.seterr(over="ignore")
random.Random(0) | o.random()
random.Random(0).gauss | o(0, 1)
# NumPy
np.ones(3) | o.sum() | o[1] = v
np.ones(()) | o | o[()] = v
(a := np.ones(4))[::2] | o[1] | a[2] = v
(a := np.ones(4))[:1] | o.base[3] | a[3] = v
np.broadcast_to(a := np.ones(1), 3) | o[2] | a[0] = v
np.ones(4) | len(o) | o.resize((2, 2))
np.ones(1) | o.flags.writeable | o.flags.writeable = False
np.ones(100_000) | o[777] | o[777] = v
np.ones(100_000) | len(o) + o.mean() | o[:] = v
np.ones(2).flat | o[0] | o[0] = v
np.ones(2).sum | o() | o.__self__[0] = v
np.array([b := Box()]) | o[0].k | b.k = v
np.ones(1, [("k", float)])[0] | o["k"] | o["k"] = v
np.ones(1, [("k", float)]).view(np.recarray) | o.k[0] | o.k[0] = v
np.ones(1).view(Tagged) | o.k | o.k = v
np.ma.array([1.0, 2.0], mask=[0, 0]) | o.sum() | o[0] = np.ma.masked
np.poly1d([1.0]) | o(2) | o.coeffs[0] = v
np.frompyfunc(read_global, 1, 1) | o(0) | K = v
0 | np.apply_along_axis(read_global, 0, np.ones(1)) | K = v
np.random.RandomState(0) | o.rand()
np.random.default_rng(0).normal | o()
np.random.PCG64(0) | np.random.Generator(o).random()
np.random.SeedSequence(0) | np.random.default_rng(o.spawn(1)[0]).random()
np.random.default_rng(0) | o.spawn(1)[0].random()
[0] | np.random.default_rng(o).random() | o[0] = int(v)
# Tensors, Modules and optimisers
Scaled() | o(x) | o.k = v
Scaled() | o(x) | Scaled.k = v
Scaled() | o(x) | o.forward = lambda x, v=v: x * v
Scaled() | o(x) | o.register_forward_hook(lambda module, args, y, v=v: y * v)
Scaled() | o(x) | o.register_forward_pre_hook(lambda module, args, v=v: args[0] * v)
(m := Scaled(), m.register_forward_hook(lambda module, args, y: y * K))[0] | o(x) | K = v
nn.Sequential(Scaled()) | o(x) | o[0].k = v
nn.ModuleList([Scaled()]) | len(o) | o.append(Scaled())
nn.ModuleDict({"k": Scaled()}) | o[name](x) | o["k"] = put(Scaled(), k=v)
nn.Sequential(Scaled()) | sum(getattr(m, "k", 0) for m in o.modules()) | o[0].k = v
nn.Linear(1, 1) | len([*o.parameters()]) | o.bias = None
nn.Linear(1, 1) | o.training | o.eval()
nn.LeakyReLU(1.0) | o(-x) | o.negative_slope = v
mg.jit(Scaled()) | o(x) | o.k = v
mg.jit(lambda x: x * K) | o(x) | K = v
put(nn.Parameter(np.ones(2)), k=1.0) | o.k | o.k = v
nn.Parameter(np.ones(2)) | o.requires_grad | o.requires_grad = False
nn.Parameter(np.ones(2)) | len(o.name or "") | o.name = "a" * int(v)
mg.ones(2) | o | o.data[0] = v
mg.ones(2) | len(o) | o.data = np.ones(int(v))
mg.ones(2) | 1 if o.grad is None else o.grad | o.grad = mg.ones(2) * v
optim.SGD([nn.Parameter(np.ones(2))], 1.0) | o.param_groups[0]["lr"] | o.param_groups[0]["lr"] = v
optim.SGD([nn.Parameter(np.ones(2))], 1.0) | len(o.param_groups) | o.param_groups.append({})
put(optim.SGD([nn.Parameter(np.ones(2))], 1.0), k=1.0) | o.k | o.k = v
0 | mg.sin(x) | patch.setattr(mg, "sin", lambda x, v=v: x * v)
0 | x.sum() | patch.setattr(mg.Tensor, "sum", lambda x, v=v: x * v)
0 | np.hypot(1, 0) | patch.setattr(np, "hypot", lambda a, b, v=v: v)
nn.ReLU() | o(x) | patch.setattr(nn.ReLU, "forward", lambda self, x, v=v: x * v)
optim.Adam([nn.Parameter([1.0])]) | len((lambda: o)().state) + 1 | o.state[nn.Parameter([v])] = {}
optim.SGD([nn.Parameter([1.0])], 1) | (lambda: o)().param_groups[0]["lr"] | set_rate(o, v)
# A new object where an old one was
functools.partial(abs, 1.0) | o() | o = None; o = functools.partial(abs, v)
collections.deque([1.0]) | o[0] | o = None; o = collections.deque([v])
decimal.Decimal(1) | o | o = None; o = decimal.Decimal(v)
re.compile("a") | len(o.pattern) | o = None; re.purge(); o = re.compile("a" * int(v))
Box().get | o() | o = None; o = Box(v).get
# What the Tensor argument carries
put(x, k=1.0) | x.k | x.k = v
put(x, k=[1.0]) | x.k[0] | x.k[0] = v
put(x, k=Box()) | x.k.k | x.k.k = v
0 | getattr(x, "late", 1.0) | x.late = v
0 | type(x) is mg.Tensor | x = nn.Parameter(np.ones(2), requires_grad=False)
x | x is o | x = mg.ones(2)
{id(x): 2.0} | o.get(id(x), 1.0) | keep = globals().get("keep", x); x = mg.ones(2)
"""

COMPILED_PRELUDE = compile(PRELUDE, "<prelude>", "exec")
STEPS = {
    "global": "def step(x, _): return scale(x, {})",
    "argument": "def step(x, o): return scale(x, {})",
}


def scale(x, k):
    return x * k if isinstance(k, mg.Tensor) else x * float(k)


def results(way, route, wrap, path):
    """What the step gives in three calls, and in two more after each of two changes."""
    start, read, change = [*way.split(" | "), ""][:3]
    module = types.ModuleType("reach_way")
    with (
        pytest.MonkeyPatch.context() as patch,
        decimal.localcontext(),
        np.printoptions(),
        np.errstate(over="warn"),
    ):
        patch.setitem(sys.modules, module.__name__, module)
        names = vars(module)
        names.update(scale=scale, path=path, patch=patch, x=mg.ones(2))
        exec(COMPILED_PRELUDE, names)
        exec(f"o = {start}\n{STEPS[route].format(read)}", names)
        step, seen = wrap(module.step), []
        for names["v"] in (None, None, None, 3.0, None, 5.0, None):
            if module.v:
                exec(change, names)
            seen.append(step(module.x, module.o if route == "argument" else None).tolist())
    return seen


CASES = [(way, route) for way in WAYS.splitlines() if " | " in way for route in STEPS]


@pytest.mark.parametrize("way, route", [x for x in CASES if x[1] == "global" or x[0][0] != "0"])
def test_a_value_that_changes_is_never_stale(way, route, tmp_path):
    expected = results(way, route, lambda step: step, tmp_path / "plain")
    assert expected[2] != expected[3]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = results(way, route, mg.jit, tmp_path / "jitted")
    np.testing.assert_allclose(got, expected, rtol=1e-6)
    assert sum(str(warning.message).startswith("jit") for warning in caught) <= 1
