"""The public names. Run this file to print the record in ``fixtures/public-names.txt``."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import ihc_jax

#: The core's public names are those on its page of the manual.
_PAGE = Path(__file__).parents[1] / "book" / "api" / "core.rst"
CORE = re.findall(r"\.\. auto(?:function|class):: ihc_jax\.core\.(\S+)", _PAGE.read_text("utf-8"))


def public_names(module=ihc_jax):
    """Yield the full name and the value of all that a module and its public submodules export."""
    for name in module.__all__:
        value = getattr(module, name)
        if name == "core":
            yield from ((f"ihc_jax.core.{path}", attrgetter(path)(value)) for path in CORE)
        elif inspect.ismodule(value):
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
    spelled = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return re.sub(r"<function .*? at \w+>", "<function>", spelled)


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
