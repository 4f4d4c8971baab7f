"""The public names. Run this file to print the record in ``fixtures/public-names.txt``."""

import inspect

import ihc_jax


def public_names(module=ihc_jax):
    """Yield the full name and the value of all that a module and its public submodules export."""
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value)
        else:
            yield f"{module.__name__}.{name}", value


def ours(value):
    return callable(value) and value.__module__.startswith("ihc_jax")


def arguments(function):
    """Spell a signature without its annotations, which differ between versions of Python."""
    signature = inspect.signature(function)
    public = (p for name, p in signature.parameters.items() if not name.startswith("_"))
    bare = [p.replace(annotation=p.empty) for p in public]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def signatures():
    """Yield a line for each public name, and for each method that the package gives a class."""
    for name, value in public_names():
        yield name + arguments(value) if ours(value) else name
        methods = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
        for method, function in methods:
            if ours(function) and not method.startswith("_"):
                yield f"{name}.{method}{arguments(function)}"


if __name__ == "__main__":
    print(*signatures(), sep="\n")
