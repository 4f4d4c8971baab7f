"""Classification data sets that ship with the package and load without a network.

``STUDY`` names the fifteen sets of Lopes and Ribeiro (2015), *On the Impact of Distance Metrics in
Instance-Based Learning Algorithms*, in the order of its Table 2. ``NAMES`` adds two larger ones,
``"letter"`` and ``"shuttle"``. ``CONFIRMATION`` names further sets, on which nothing was tuned.
:func:`load` reads any of them, and :func:`info` gives its credit and licence.
:func:`drift` generates streams whose concept changes.

Examples
--------
>>> from ihc_jax import datasets
>>> len(datasets.STUDY), datasets.NAMES[15:]
(15, ('letter', 'shuttle'))
>>> X, y = datasets.load("wine")
>>> X.shape, y.shape
((178, 13), (178,))
"""

from ._bundled import CONFIRMATION, NAMES, STUDY, DatasetInfo, info, load
from ._drift import drift

__all__ = ["CONFIRMATION", "NAMES", "STUDY", "DatasetInfo", "drift", "info", "load"]
