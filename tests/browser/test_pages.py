"""Every page of the built book, as a reader with no network meets it."""

import functools
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect
from public import signatures

CONTENTS = (Path(__file__).parents[2] / "_toc.yml").read_text("utf-8")
PAGES = re.findall(r"(?:file|root): ([\w/-]+)", CONTENTS)

INSPECT = r"""async () => {
  await window.MathJax?.startup?.promise;
  const all = (selector) => [...document.querySelectorAll(selector)];
  const prose = (document.querySelector("article") ?? document.body).cloneNode(true);
  prose.querySelectorAll("pre, code, script, style, mjx-container").forEach((e) => e.remove());
  const faults = {
    "unrendered formula": [
      ...all(".math").filter((e) => !e.querySelector("mjx-container")),
      ...all("mjx-merror, mjx-mtext[style*='color: red']"),
    ].map((e) => e.textContent),
    "raw markup":
      prose.textContent.match(/\$[^$\s][^$\n]*\$|\\[a-z]{3,}|:[a-z]+:`|\]\(\S+\)/g) ?? [],
    "accidental list": all("article ol:not(:has(li + li))").map((e) => e.textContent),
    "missing image": all("img").filter((e) => !e.naturalWidth).map((e) => e.src),
    "no alt text": all("article img").filter((e) => e.alt.length < 20).map((e) => e.src),
    "no caption": all("article img")
      .filter((e) => !e.closest("figure")?.querySelector("figcaption")).map((e) => e.src),
    "wider than a phone": document.documentElement.scrollWidth > innerWidth ? ["the page"] : [],
  };
  return Object.entries(faults).flatMap(([kind, found]) => found.map((f) => `${kind}: ${f}`));
}"""


@functools.cache
def anchors(path):
    return set(re.findall(r'\bid="([^"]*)"', path.read_text("utf-8")))


def inspect(page, site, book):
    """List what is wrong with the open page."""
    found = page.evaluate(INSPECT)
    for link in set(page.locator("a[href]").evaluate_all("links => links.map(a => a.href)")):
        if link.startswith(site):
            address = urlsplit(link)
            path, anchor = book / unquote(address.path[1:]), unquote(address.fragment)
            if not path.is_file() or (anchor and anchor not in anchors(path)):
                found.append(f"broken link: {link}")
    return found


@pytest.mark.parametrize("name", [*PAGES, "_modules/ihc_jax/spheres/_functions"])
def test_page(page, site, book, name):
    assert page.goto(f"{site}{name}.html").ok
    found = inspect(page, site, book)
    assert not found, "\n".join(found)


def test_each_kind_of_fault_is_noticed(page, site, book, faults):
    page.goto(f"{site}book/bibliography.html")
    page.set_content(
        r"""<article style="width: 900px"><span class="math">x</span> $y$ <img src="absent.png">
        <ol><li>A line that began with a number.</li></ol>
        <a href="absent.html">a</a><a href="bibliography.html#absent">b</a></article>
        <script>absent()</script>"""
    )
    found = inspect(page, site, book) + faults
    faults.clear()
    assert sum(fault.startswith("broken link") for fault in found) == 2
    assert {fault.partition(":")[0] for fault in found} == {
        "accidental list",
        "broken link",
        "console error",
        "missing image",
        "no alt text",
        "no caption",
        "raw markup",
        "script error",
        "unrendered formula",
        "wider than a phone",
    }


def test_the_contents_open_on_a_phone(page, site):
    page.goto(f"{site}book/index.html")
    page.locator("button.primary-toggle:visible").tap()
    page.get_by_role("link", name="2. Hyperspheres").tap(timeout=10_000)
    page.wait_for_url("**/02-hyperspheres.html")


def test_the_front_door_and_formulas_work_from_plain_files(page, book):
    page.goto((book / "index.html").as_uri())
    page.wait_for_url("**/book/index.html")
    page.goto((book / "notebooks" / "02-hyperspheres.html").as_uri())
    expect(page.locator(".math mjx-container").first).to_be_visible()


def test_search(page, site):
    page.goto(f"{site}search.html?q=gravity")
    expect(page.locator("#search-results a[href*='02-hyperspheres']").first).to_be_visible()


def test_every_public_name_is_in_the_reference(book):
    documented = set().union(*map(anchors, book.glob("book/api/*.html")))
    names = {line.partition("(")[0] for line in signatures()}
    # Every metric's fit is described once, under Metric.
    assert {n for n in names - documented if not re.fullmatch(r".*\.metrics\.\w+\.fit", n)} == set()


def test_repository_buttons_follow_the_environment(book):
    """Run this in the environment that built the book."""
    text = (book / "notebooks" / "01-neighbours.html").read_text("utf-8")
    links = re.findall(r'href="(https://(?:github\.com|mybinder\.org)[^"]*)"', text)
    if name := os.environ.get("GITHUB_REPOSITORY"):
        assert all(name in link for link in links)
        assert sum("notebooks/01-neighbours.ipynb" in link for link in links) == 2
    else:
        assert links == []
