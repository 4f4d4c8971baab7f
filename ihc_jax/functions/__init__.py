"""The public pure functions: their checks, and the choice between the core and the CPU."""
