"""``python -m ihc_jax`` is the ``ihc-jax`` command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
