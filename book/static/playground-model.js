// The hypersphere classifier for the playground. tests/browser checks it against ihc_jax.
"use strict";

const ihcModel = (() => {
  const BAND = 64 * Number.EPSILON;
  const share = (a, b) => (a === b ? 0 : Math.abs(a - b) / (Math.abs(a) + Math.abs(b)));
  const METRICS = {
    euclidean: (a, b) => Math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2),
    manhattan: (a, b) => Math.abs(a[0] - b[0]) + Math.abs(a[1] - b[1]),
    canberra: (a, b) => share(a[0], b[0]) + share(a[1], b[1]),
    chebyshev: (a, b) => Math.max(Math.abs(a[0] - b[0]), Math.abs(a[1] - b[1])),
    minkowski: (a, b, p) => (Math.abs(a[0] - b[0]) ** p + Math.abs(a[1] - b[1]) ** p) ** (1 / p),
  };

  /** Eq. 1. Each row is [x, y, class code]. */
  function fit(rows, metric, p) {
    const distance = (a, b) => METRICS[metric](a, b, p);
    const radii = rows.map((row) => {
      const others = rows.filter((other) => other[2] !== row[2]);
      return Math.min(...others.map((other) => distance(row, other))) / 2;
    });
    return { rows, radii, distance };
  }

  /** Eq. 2, with ties="vote". Returns the index of the winning row, or -1 if there are no rows. */
  function winner({ rows, radii, distance }, query, gravity) {
    let limit = Infinity;
    const lows = rows.map((row, i) => {
      const d = distance(row, query);
      const pull = Number.isFinite(radii[i]) ? gravity * radii[i] : 0;
      const margin = BAND * d + BAND * Math.abs(pull);
      limit = Math.min(limit, d - pull + margin);
      return d - pull - margin;
    });
    const tied = [];
    for (let i = 0; i < rows.length; i++) if (lows[i] <= limit) tied.push(i);
    if (tied.length < 2) return tied.length ? tied[0] : -1;
    const votes = (i) => tied.filter((j) => rows[j][2] === rows[i][2]).length;
    const seen = (i) => rows.filter((row) => row[2] === rows[i][2]).length;
    const rank = (i, j) => votes(j) - votes(i) || seen(j) - seen(i) || rows[i][2] - rows[j][2];
    return [...tied].sort(rank)[0];
  }

  /** Trace the points at `radius` from `centre` in [-1, 1]², as segments, by marching squares. */
  function outline(distance, centre, radius, cells = 120) {
    // The grid passes through the centre and close beside the axes, where the outlines have corners.
    const even = Array.from({ length: cells + 1 }, (_, i) => (2 * i) / cells - 1);
    const [xs, ys] = [0, 1].map((k) => [...even, centre[k], 1e-9, -1e-9].sort((a, b) => a - b));
    const excess = xs.map((x) => ys.map((y) => distance(centre, [x, y]) - radius));
    const segments = [];
    for (let i = 0; i + 1 < xs.length; i++) {
      for (let j = 0; j + 1 < ys.length; j++) {
        const corners = [[i, j], [i + 1, j], [i + 1, j + 1], [i, j + 1]];
        const crossings = [];
        corners.forEach(([a, b], k) => {
          const [c, d] = corners[(k + 1) % 4];
          if (excess[a][b] < 0 === excess[c][d] < 0) return;
          const t = excess[a][b] / (excess[a][b] - excess[c][d]);
          crossings.push([xs[a] + t * (xs[c] - xs[a]), ys[b] + t * (ys[d] - ys[b])]);
        });
        while (crossings.length) segments.push(crossings.splice(0, 2));
      }
    }
    return segments;
  }

  return { fit, winner, outline };
})();
