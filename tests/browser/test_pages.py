"""Every page of the built book, as a reader with no network meets it."""

import functools
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from public import signatures

import ihc_jax as ihc
from ihc_jax.cli import main

CONTENTS = (Path(__file__).parents[2] / "_toc.yml").read_text("utf-8")
PAGES = re.findall(r"(?:file|root): ([\w/-]+)", CONTENTS)

INSPECT = r"""async () => {
  await window.MathJax?.startup?.promise;
  const all = (selector) => [...document.querySelectorAll(selector)];
  const prose = (document.querySelector("article") ?? document.body).cloneNode(true);
  prose.querySelectorAll("pre, code, script, style, mjx-container").forEach((e) => e.remove());
  all("article details:not(.hide)").forEach((e) => (e.open = true));
  await new Promise((done) => setTimeout(() => requestAnimationFrame(done), 50));
  // Each sign of a formula must lie within every box that hides what overflows it. One that
  // touches the top or the bottom may lose a thin stroke there, as a bracket does.
  const clipped = (formula) => {
    const signs = [...formula.querySelectorAll("mjx-c")].map((e) => e.getBoundingClientRect());
    for (let box = formula; box && !box.matches("article, td"); box = box.parentElement) {
      const style = getComputedStyle(box);
      if (style.overflow === "visible" || style.display === "inline") continue;
      const { top, right, bottom, left } = box.getBoundingClientRect();
      const outside = (s) =>
        s.top < top + 1 || s.bottom > bottom - 1 || s.left < left - 1 || s.right > right + 1;
      if (signs.some((s) => s.width && outside(s))) return true;
    }
    return signs.some((s) => s.right > innerWidth);
  };
  // A table that is too wide must say so, and keep its labels in view with room beside them.
  const loses = (table) => {
    const box = table.closest(".text_html, .pst-scrollable-table-container, div.table");
    if (!box || box.scrollWidth <= box.clientWidth + 1) return false;
    box.scrollLeft = box.scrollWidth;
    const pinned = [...table.tBodies[0].rows[0].cells]
      .filter((c) => getComputedStyle(c).position === "sticky");
    const [label, frame] = [pinned.at(-1), box].map((e) => e?.getBoundingClientRect());
    const cue = box.previousElementSibling?.innerText.includes("scrolls");
    if (!cue || !label) return true;
    return label.left < frame.left - 1 || label.right > frame.left + 0.62 * frame.width;
  };
  const faults = {
    "unrendered formula": [
      ...all(".math").filter((e) => !e.querySelector("mjx-container")),
      ...all("mjx-merror, mjx-mtext[style*='color: red']"),
    ].map((e) => e.textContent),
    "clipped formula": all("mjx-container").filter(clipped).map((e) => e.textContent),
    "signed zero": prose.textContent.match(/(?<![\w.%])[-−]0\.0+(?!\d)/g) ?? [],
    "raw markup":
      prose.textContent.match(/\$[^$\s][^$\n]*\$|\\[a-z]{3,}|:[a-z]+:`|\]\(\S+\)/g) ?? [],
    "accidental list": all("article ol:not(:has(li + li))").map((e) => e.textContent),
    "missing image": all("img").filter((e) => !e.naturalWidth).map((e) => e.src),
    "no alt text": all("article img").filter((e) => e.alt.length < 20).map((e) => e.src),
    "no caption": all("article img")
      .filter((e) => !e.closest("figure")?.querySelector("figcaption")).map((e) => e.src),
    "table off the screen": all("table").filter(loses).map((e) => e.innerText.slice(0, 60)),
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


@pytest.mark.parametrize("name", [*PAGES, "_modules/ihc_jax/core/spheres"])
def test_page(page, site, book, name):
    assert page.goto(f"{site}{name}.html").ok
    found = inspect(page, site, book)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", [name for name in PAGES if name.startswith("notebooks/")])
def test_a_chapters_answer_is_on_a_phones_first_screen(page, site, name):
    page.goto(f"{site}{name}.html")
    expect(page.locator("blockquote", has_text="Answer.")).to_be_in_viewport(ratio=1)


def test_the_ranking_fits_a_phone(page, site):
    page.goto(f"{site}notebooks/15-your-data.html")
    ranking = page.locator(".text_html", has_text="against the best")
    assert ranking.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_each_kind_of_fault_is_noticed(page, site, book, faults):
    page.goto(f"{site}book/bibliography.html")
    page.set_content(
        r"""<article style="width: 900px"><span class="math">x</span> $y$ <img src="absent.png">
        <ol><li>A line that began with a number.</li></ol>
        <div class="text_html" style="width: 9px; overflow: auto">
        <table><tr><td>Too wide</table></div>
        <div style="width: 9px; overflow: hidden"><mjx-container><mjx-c>Too wide</mjx-c>
        </mjx-container></div> -0.0
        <a href="absent.html">a</a><a href="bibliography.html#absent">b</a></article>
        <script>absent()</script>"""
    )
    found = inspect(page, site, book) + faults
    faults.clear()
    assert sum(fault.startswith("broken link") for fault in found) == 2
    assert {fault.partition(":")[0] for fault in found} == {
        "accidental list",
        "broken link",
        "clipped formula",
        "console error",
        "missing image",
        "no alt text",
        "no caption",
        "raw markup",
        "script error",
        "signed zero",
        "table off the screen",
        "unrendered formula",
        "wider than a phone",
    }


def test_the_contents_open_on_a_phone(page, site):
    page.goto(f"{site}book/index.html")
    page.locator("button.primary-toggle:visible").tap()
    page.get_by_role("link", name="2. Hyperspheres").tap(timeout=10_000)
    page.wait_for_url("**/02-hyperspheres.html")


def test_a_pages_own_contents_close_after_a_tap(page, site):
    page.goto(f"{site}notebooks/02-hyperspheres.html")
    page.locator("button.secondary-toggle:visible").tap()
    page.locator("dialog[open]").get_by_role("link", name="Too much gravity").tap()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("#too-much-gravity-erases-real-detail h2")).to_be_in_viewport()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_linked_entry_of_the_reference_can_be_read(page, site, scheme):
    def luminance(colour):
        rgb = np.array(re.findall(r"[\d.]+", colour)[:3], float) / 255
        linear = np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    page.emulate_media(color_scheme=scheme)
    page.goto(f"{site}book/api/estimators.html#ihc_jax.IHCClassifier")
    ground = luminance(
        page.locator("dt:target").evaluate("e => getComputedStyle(e).backgroundColor")
    )
    inks = page.locator("dt:target .pre").evaluate_all(
        "all => all.map(e => getComputedStyle(e).color)"
    )
    assert min(max(ink / ground, ground / ink) for ink in map(luminance, inks)) >= 4.5


def test_the_commands_report_suits_a_phone(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = ihc.datasets.load("german", encode=False)
    X.assign(risk=y)[:60].to_csv("loans.csv", index=False)
    assert (
        main(
            [
                "compare",
                "loans.csv",
                "--target",
                "risk",
                "--repeats",
                "1",
                "--metrics",
                "gower",
                "--out",
                ".",
            ]
        )
        == 0
    )
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate(INSPECT) == []


def test_the_front_door_and_formulas_work_from_plain_files(page, book):
    page.goto((book / "index.html").as_uri())
    page.wait_for_url("**/book/index.html")
    page.goto((book / "notebooks" / "02-hyperspheres.html").as_uri())
    expect(page.locator(".math mjx-container").first).to_be_visible()


def test_search(page, site):
    page.goto(f"{site}search.html?q=gravity")
    expect(page.locator("#search-results a[href*='02-hyperspheres']").first).to_be_visible()


@pytest.mark.parametrize(
    ("word", "first"),
    [
        ("Chebychev", "01-neighbours|glossary"),
        ("Hassanat", "11-features|bibliography"),
        ("Manhattan", "notebooks/"),
        ("Wilcoxon", "04-verdict"),
        ("Holm", "04-verdict"),
        ("IHC", "02-hyperspheres"),
        ("Eq. 2", "02-hyperspheres"),
        ("forget", "15-your-data"),
        ("KNNClassifier", "api/estimators"),
    ],
)
def test_a_term_leads_to_its_explanation_and_a_name_to_the_reference(page, site, word, first):
    page.goto(f"{site}search.html?q={word}")
    expect(page.locator("#search-results li > a").first).to_have_attribute(
        "href", re.compile(first)
    )


def test_a_result_opens_with_its_word_marked(page, site):
    page.goto(f"{site}search.html?q=Wilcoxon")
    page.locator("#search-results li > a").first.tap()
    expect(page.locator("article .highlighted").first).to_be_visible()


def test_a_copy_button_takes_the_command_alone(page, site):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{site}book/cli.html")
    block = page.locator("div.highlight", has_text="$ ihc-jax").first
    block.locator("button.copybtn").click(force=True)
    lines = page.evaluate("navigator.clipboard.readText()").strip().splitlines()
    assert lines and all(line.startswith("ihc-jax") for line in lines)


def test_a_search_finds_the_explanation_first_and_quotes_prose(page, site):
    page.goto(f"{site}search.html?q=Canberra")
    expect(page.locator(".search-summary")).to_contain_text("finished")
    page.wait_for_load_state("networkidle")
    chapters = page.locator("#search-results li > a[href*='notebooks/']")
    assert "01-neighbours" in chapters.first.get_attribute("href")
    excerpts = page.locator("#search-results p.context").all_inner_texts()
    assert excerpts and not re.findall(r"\\[a-z(\[]|\bax\.|plots\.|>>>", " ".join(excerpts))


def test_every_method_has_its_parameters_and_its_result(page, site):
    lacking = """() => [...document.querySelectorAll("dl.py.method")].filter((method) => {
      const fields = [...method.querySelectorAll(".field-list")].map((e) => e.innerText).join();
      const names = [...method.querySelectorAll(":scope > dt .sig-param .n")]
        .map((e) => e.innerText);
      return ![...names, "Returns"].every((name) => fields.includes(name));
    }).map((method) => method.firstElementChild.id)"""
    for name in (name for name in PAGES if "/api/" in name):
        page.goto(f"{site}{name}.html")
        assert page.evaluate(lacking) == []
    page.goto(f"{site}book/api/metrics.html")
    listed = page.locator("[id='ihc_jax.metrics.NAMES'] + dd").inner_text()
    assert tuple(re.findall(r'"(\w+)"', listed)) == ihc.metrics.NAMES


def test_every_public_name_is_in_the_reference(book):
    documented = set().union(*map(anchors, book.glob("book/api/*.html")))
    names = {line.partition("(")[0] for line in signatures()}
    # A method that all metrics or all estimators share is described once.
    for owner, methods in {
        "metrics.Metric": "fit|distance|lower_bound",
        "IHCClassifier": "save|score|set_params",
    }.items():
        among = r"metrics\." if owner.startswith("metrics") else r"(?:study\.)?"
        pattern, once = rf"^ihc_jax\.{among}[A-Z]\w+\.({methods})$", rf"ihc_jax.{owner}.\1"
        names = {re.sub(pattern, once, name) for name in names}
    assert names - documented == set()


def test_repository_buttons_follow_the_environment(book):
    """Run this in the environment that built the book."""
    text = (book / "notebooks" / "01-neighbours.html").read_text("utf-8")
    links = re.findall(r'href="(https://(?:github\.com|mybinder\.org)[^"]*)"', text)
    if name := os.environ.get("GITHUB_REPOSITORY"):
        assert all(name in link for link in links)
        assert sum("notebooks/01-neighbours.ipynb" in link for link in links) == 2
        assert "mybinder" not in (book / "book" / "index.html").read_text("utf-8")
    else:
        assert links == []
