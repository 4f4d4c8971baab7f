"""The hypersphere classifier in a fixed memory, as pure functions over a state.

Each arriving row is classified by Eq. 2 and then offered to a retention policy, which decides
which rows stay and what their accuracy is. Radii always follow Eq. 1 among the rows in memory:
they shrink when a row of another class arrives nearby, and grow back when it leaves. No row leaves
before the memory has first been full.

``"utility"``, the default
    Every row is admitted, in place of the one that has done least for recent answers. A row that
    contradicts its neighbours starts with a low accuracy, and is valued by how such rows have been
    faring. Rows of scarce classes get a bonus. Merit fades faster while newer rows do better than
    older ones. When the newest rows alone keep outvoting the whole memory, the older rows around
    them are dropped, except for those of rare classes. A region that they did not visit is spared.

    A class that has not been seen lately is *away*. It gives up rows only to a class that has less
    than its quota, which goes by the square root of the rows seen. While most of the stream is
    away, as in a file sorted by class or a burst of one label, nothing counts against its rows, no
    accuracy changes, and the arrivals that stay are a random sample. That ends if the arrivals are
    classified far worse than their class used to be.
``"merge"``
    No row is lost. To make room, the two centres of one class that are nearest, for their numbers
    of rows, become their weighted mean. A centre of many rows gets a higher accuracy, and so pulls
    harder. This is the best choice for embeddings, and for classes that arrive in turn. It never
    forgets, so it does not suit drift. It needs a metric of plain numbers, and its centres are not
    rows: they have no ``indices_``, and no row can be forgotten.
``"radius"``, the paper's
    When the memory is full, the class with most rows, counting the new one, gives up its row of
    largest radius. That shares the memory evenly among the classes seen so far, and lends out what
    a rare class cannot use. If classes are level, the new row's gives; if radii are, the later row
    goes. The forgotten row, evicted or refused, is classified by what remains, and only the
    winner's accuracy changes, from a start of 1 out of 1. The winner is then dropped if the upper
    Wilson bound of its accuracy is below the lower Wilson bound of its class's frequency.
``"window"``
    The newest rows, each with accuracy 1.

For a policy of your own, subclass :class:`Policy`.

:class:`ihc_jax.IHCClassifier` with a ``capacity`` wraps these functions.
"""

from .policies import Policy
from .state import Info, State, indices, init, spheres, update

__all__ = ["Info", "Policy", "State", "indices", "init", "spheres", "update"]
