"""The book's Sphinx extension.

The chapters use plain Markdown and plain outputs, so that they read well in JupyterLab. This turns
their captioned figures into Sphinx's own, tidies the API reference and the search, and takes the
repository's address from the environment.
"""

import atexit
import html
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from api_terms import add_shared_terms
from docutils import nodes
from sphinx import search
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.transforms import SphinxTransform
from sphinx.util import logging

FIGURE = re.compile(r'class="ihc-figure".* alt="(?P<alt>.*?)".*<figcaption>(?P<caption>.*)</figc')
SIGNED_ZERO = re.compile(r"(?<![^\s(>])[-+−](?=0\.0+(?!\d))")
NEGATIVE = re.compile(r"(?<![^\s(>])-(?=\d+\.\d)")
NEED_CONFIRMATION = ("book/index", "notebooks/05-confirmation")
logger = logging.getLogger(__name__)


def repository_options(environment: Mapping[str, str]) -> dict[str, Any]:
    """Return the theme's options for source links and launch buttons, if there is a repository."""
    name = environment.get("GITHUB_REPOSITORY")
    if not name:
        return {"repository_url": "", "launch_buttons": {}}
    server = environment.get("GITHUB_SERVER_URL", "https://github.com")
    return {
        "repository_url": f"{server}/{name}",
        "repository_provider": "github",
        # A pull request's own ref, such as 7/merge, cannot be browsed.
        "repository_branch": environment.get("GITHUB_BASE_REF")
        or environment.get("GITHUB_REF_NAME", "main"),
        "use_repository_button": True,
        "use_source_button": True,
        "use_issues_button": True,
        "launch_buttons": {
            "binderhub_url": "https://mybinder.org",
            "notebook_interface": "jupyterlab",
        },
    }


def configure(app: Sphinx, config: Config) -> None:
    config.html_theme_options.update(repository_options(os.environ))


class Figures(SphinxTransform):
    """Give each output of ``plots.captioned`` an image file, and refuse any other picture."""

    default_priority = 200

    def apply(self) -> None:
        for bundle in list(self.document.findall(nodes.container)):
            if bundle.get("nb_element") != "mime_bundle":
                continue
            image = bundle.next_node(nodes.image)
            if image is None:
                continue
            markup = bundle.next_node(nodes.raw)
            words = FIGURE.search(markup.astext()) if markup else None
            if words is None:
                logger.warning("End this figure's cell with plots.captioned(...).", location=bundle)
                continue
            picture = nodes.image(uri=image["uri"], alt=html.unescape(words["alt"]), width="44em")
            caption = nodes.caption(text=html.unescape(words["caption"]))
            bundle.replace_self(nodes.figure("", picture, caption))


class MinusSigns(SphinxTransform):
    """Set the hyphen of a computed negative number as a minus sign, and give zero no sign."""

    default_priority = 200

    def apply(self) -> None:
        for text in list(self.document.findall(nodes.Text)):
            parent = text.parent
            table = isinstance(parent, nodes.raw) and "<table" in text
            if table or isinstance(parent, nodes.paragraph):
                parent.replace(text, nodes.Text(NEGATIVE.sub("−", SIGNED_ZERO.sub("", text))))


class AnswerFirst(SphinxTransform):
    """Show a computed answer below its question, above the settings that it follows from."""

    default_priority = 200

    def apply(self) -> None:
        for quote in self.document.findall(nodes.block_quote):
            if quote.astext().startswith("Answer."):
                while not isinstance(quote.parent, nodes.section):
                    quote = quote.parent
                section = quote.parent
                section.remove(quote)
                section.insert(section.first_child_matching_class(nodes.paragraph) + 1, quote)
                return


def hide_private_arguments(
    app: Sphinx, what: str, name: str, obj: Any, options: Any, signature: str | None, returns: Any
) -> tuple[str | None, Any]:
    """Leave out of a metric's signature the statistics that only its ``fit`` passes."""
    return signature and re.sub(r"(, )?\*\)", ")", re.sub(r", _\w+=None", "", signature)), returns


def skip_fields(
    app: Sphinx, what: str, name: str, obj: Any, skip: bool, options: Any
) -> bool | None:
    """Leave out a named tuple's fields, which its own docstring describes."""
    return skip or (obj.__doc__ or "").startswith("Alias for field") or None


def binder_for_notebooks_only(app: Sphinx, page: str, template: str, context: Any, _: Any) -> None:
    """Take Binder's button off the Markdown pages that run code. They would open there as text."""
    if not page.startswith("notebooks/") and "header_buttons" in context:
        buttons = context["header_buttons"]
        buttons[:] = [button for button in buttons if button.get("label") != "launch-buttons"]


def index_prose_only(app: Sphinx, env: Any) -> None:
    """Let a search find a page by what it says, and not by its plotting code or its TeX."""
    feed = search.IndexBuilder.feed

    def without_code(self: Any, name: str, file: str, title: str, tree: nodes.document) -> None:
        tree = tree.deepcopy()
        for node in list(tree.findall(nodes.Element)):
            if isinstance(node, nodes.literal_block | nodes.math | nodes.math_block | nodes.raw):
                node.parent.remove(node)
        feed(self, name, file, title, tree)

    search.IndexBuilder.feed = without_code


def confirm_meanwhile(app: Sphinx, env: Any, pages: list[str]) -> None:
    """Run the longest experiment beside the chapters, and build the pages that need it last."""
    pages.sort(key=NEED_CONFIRMATION.__contains__)
    if {*pages} & {*NEED_CONFIRMATION}:
        code = "import ihc_jax as ihc; ihc.study.confirmation.cached_run(progress=False)"
        atexit.register(subprocess.Popen([sys.executable, "-c", code]).kill)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-skip-member", skip_fields)
    app.connect("autodoc-process-signature", hide_private_arguments)
    app.connect("config-inited", configure, priority=100)
    app.connect("autodoc-process-docstring", add_shared_terms, priority=600)  # After Napoleon.
    app.connect("html-page-context", binder_for_notebooks_only, priority=600)
    app.connect("env-before-read-docs", confirm_meanwhile)
    app.connect("env-updated", index_prose_only)
    app.add_js_file("book.js")
    app.add_transform(AnswerFirst)
    app.add_transform(Figures)
    app.add_transform(MinusSigns)
    return {"parallel_read_safe": True}
