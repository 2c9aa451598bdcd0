"""The public array functions of every family: for `minigrad`, and for the packages above."""

from minigrad.ops.activation import *
from minigrad.ops.arithmetic import *
from minigrad.ops.arrange import *
from minigrad.ops.assemble import *
from minigrad.ops.averages import *
from minigrad.ops.clamp import *
from minigrad.ops.creation import *
from minigrad.ops.deviation import *
from minigrad.ops.einsum import *
from minigrad.ops.elementary import *
from minigrad.ops.index import *
from minigrad.ops.logic import *
from minigrad.ops.matmul import *
from minigrad.ops.nn.conv import *
from minigrad.ops.nn.pool import *
from minigrad.ops.pointwise import *
from minigrad.ops.products import *
from minigrad.ops.random import *
from minigrad.ops.reduce import *
from minigrad.ops.sampled import *
from minigrad.ops.scan import *
from minigrad.ops.segment import *
from minigrad.ops.shape import *
from minigrad.ops.softmax import *
from minigrad.ops.triangle import *
from minigrad.ops.where import *
