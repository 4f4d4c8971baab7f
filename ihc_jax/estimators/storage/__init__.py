"""Model files. The docstring of ``ihc_jax.load`` defines their formats."""

from ihc_jax.estimators.storage._models import content as content, restore as restore
