"""The core is the method as plain functions of arrays. It needs only JAX, and checks no input.

Read the files in this order, beside Lopes and Ribeiro's paper.

``metrics.py``
    The paper's Table 1, and the cosine distance.
``spheres.py``
    Eq. 1, Eq. 2, their ties, and a soft form of Eq. 2 that has a gradient.
``knn.py``
    The vote of the k nearest rows.
``search.py``
    How queries meet the stored rows, exactly and in linear memory.
``arrays.py``
    The arithmetic that those share.

A *metric* is a function of two arrays of floats that have the features along their last axis, and
that broadcast. A *rule* is a function of a block of distances, with a line for each *candidate*, a
stored row that may matter, and a column for each query. So it reads like code for one query, and
reduces along axis 0. An infinite distance marks a row that the query does not see.

A rule also gets the candidates' own data, such as their labels. That has one column if all queries
have the same candidates, and else a column for each query, so write code that serves both. Metrics
and rules, but for ``k_nearest``, take NumPy's arrays as well as JAX's.

Examples
--------
A row's *gap* is its distance to the nearest row of another class. Eq. 2 takes half of that off a
query's distance. This new rule divides by it instead:

>>> import jax, jax.numpy as jnp
>>> from ihc_jax.core.metrics import euclidean
>>> from ihc_jax.core.search import Rows, nearest, sweep
>>> def least_ratio(distances, gaps, labels):
...     return jnp.take_along_axis(labels, (distances / gaps).argmin(0, keepdims=True), 0)[0]
>>> @jax.jit
... def classify(X, y, queries):
...     gaps, _ = nearest(euclidean, Rows(X, groups=y), Rows(X, groups=y), k=1)
...     stored = Rows(X, data={"gaps": gaps[:, 0], "labels": y})
...     return sweep(least_ratio, euclidean, stored, Rows(queries))
>>> classify(jnp.array([[0.0], [10], [11]]), jnp.arange(3), jnp.array([[8.0], [9.9]])).tolist()
[0, 1]
"""

from . import knn, metrics, search, spheres  # noqa: F401
