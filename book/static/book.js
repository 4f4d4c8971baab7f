// What the theme lacks: tables that work on a phone, a drawer that closes, and plain excerpts.
"use strict";

(() => {
  /** Pin the labels of a table that is wider than its box, and say that it scrolls. */
  function pin(table) {
    const box = table.closest(".text_html, .pst-scrollable-table-container");
    const first = table.tBodies[0]?.rows[0];
    if (!box || !first) return;
    for (const cell of table.querySelectorAll(".pinned")) cell.classList.remove("pinned");
    const scrolls = box.scrollWidth > box.clientWidth + 1;
    box.classList.toggle("scrolls", scrolls);
    if (box.previousElementSibling?.className === "scroll-cue") box.previousElementSibling.remove();
    if (!scrolls) return;
    box.insertAdjacentHTML("beforebegin", '<p class="scroll-cue">This table scrolls sideways →</p>');
    box.tabIndex = 0;
    const origin = table.getBoundingClientRect().left;
    const label = [...first.cells].findLast((cell) => cell.tagName === "TH") ?? first.cells[0];
    const edge = label.getBoundingClientRect().right + 1;
    const places = [...table.querySelectorAll("th, td")].map((c) => [c, c.getBoundingClientRect()]);
    for (const [cell, place] of places.filter(([, place]) => place.right <= edge)) {
      cell.style.setProperty("--pinned-at", `${place.left - origin}px`);
      cell.classList.add("pinned");
    }
  }

  const pinAll = () => document.querySelectorAll("article table").forEach(pin);
  addEventListener("load", async () => {
    pinAll();
    await window.MathJax?.startup?.promise; // A formula changes a column's width.
    pinAll();
  });
  addEventListener("resize", pinAll);
  addEventListener("toggle", pinAll, true);

  addEventListener("click", ({ target }) => target.closest("a[href]")?.closest("dialog[id$=sidebar-modal]")?.close());

  addEventListener("DOMContentLoaded", () => {
    if (typeof Search === "undefined") return;
    // The theme loads the search on every page, and Sphinx then marks no word of the last query.
    if (!location.pathname.endsWith("/search.html")) SphinxHighlight.highlightSearchWords();
    // A term leads to the chapter that explains it, and a name from the code to the reference.
    const query = new URLSearchParams(location.search).get("q") ?? "";
    const isCode = /_|\w\.\w|[a-z][A-Z]|[A-Z]{2}[a-z]{2}/.test(query);
    const explained = { ihc: 2, eq: 2, wilcoxon: 4, holm: 4, forget: 15 }[query.toLowerCase().match(/\w+/)];
    Scorer.score = ([page, , , , score]) => {
      const chapter = Number(page.match(/\d+/)?.[0] ?? 99); // Of equal matches, the earliest explains.
      return score + (chapter === explained ? 500 : 0) + (page.startsWith("book/api") === isCode ? 1000 : 0) - chapter / 100;
    };
    const withEverything = Search.htmlToText;
    Search.htmlToText = (html, anchor) => {
      const page = new DOMParser().parseFromString(html, "text/html");
      const hidden = ".cell_input, details, pre, .text_html, .header-article-items, .onlyprint, .bd-toc, footer";
      page.querySelectorAll(hidden).forEach((part) => part.remove());
      // A formula that is only a letter, a number or the like reads well without its TeX.
      page.querySelectorAll(".math").forEach((formula) => {
        formula.textContent = formula.textContent.match(/^\\\(([\w =<>.,+-]*)\\\)$/)?.[1] ?? " … ";
      });
      return withEverything(page.documentElement.outerHTML, anchor).replace(/\s+/g, " ");
    };
  }, true); // Before the search's own listener, which runs the query.
})();
