// The playground's controls and drawing. The classifier itself is in playground-model.js.
"use strict";

(() => {
  const CLASSES = [
    { name: "A", colour: "#332288", marker: "m-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0" },
    { name: "B", colour: "#CC6677", marker: "m-4.5-4.5h9v9h-9z" },
    { name: "C", colour: "#44AA99", marker: "m0-6.5l6 11h-12z" },
  ];
  const START = [
    [-0.72, 0.62, 0], [-0.35, 0.3, 0], [-0.66, -0.12, 0], [-0.12, 0.7, 0], [-0.14, 0.08, 0],
    [0.2, 0.24, 1], [0.46, 0.66, 1], [0.74, 0.14, 1], [0.36, -0.14, 1],
    [-0.3, -0.66, 2], [0.22, -0.44, 2], [0.64, -0.72, 2],
  ];
  const SIDE = 400; // Of the overlay, in its own units.

  const root = document.getElementById("playground");
  const form = root.querySelector("form");
  const plane = root.querySelector(".plane");
  const canvas = root.querySelector("canvas");
  const layer = (name) => root.querySelector(`[data-layer=${name}]`);
  const control = form.elements;
  const gravity = () => control.gravity.valueAsNumber;
  const place = ([x, y]) => `${(((x + 1) * SIDE) / 2).toFixed(2)} ${(((1 - y) * SIDE) / 2).toFixed(2)}`;
  const tints = CLASSES.map(({ colour }) => [
    ...[1, 3, 5].map((at) => 0.78 * 255 + 0.22 * parseInt(colour.slice(at, at + 2), 16)),
    255,
  ]);

  let rows = [...START];
  let cursor = [0, -0.2];
  let spheres;
  let frame = 0;

  function drawSurface() {
    const size = canvas.width;
    const image = new ImageData(size, size);
    image.data.fill(255);
    for (let pixel = 0; rows.length && pixel < size * size; pixel++) {
      const across = ((pixel % size) + 0.5) / size;
      const down = (Math.floor(pixel / size) + 0.5) / size;
      const best = ihcModel.winner(spheres, [2 * across - 1, 1 - 2 * down], gravity());
      image.data.set(tints[rows[best][2]], 4 * pixel);
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
  }

  function drawSpheres() {
    const paths = rows.map((row, i) => {
      const segments = ihcModel.outline(spheres.distance, row, spheres.radii[i]);
      const path = segments.map(([from, to]) => `M${place(from)}L${place(to)}`).join("");
      return `<path d="${path}" stroke="${CLASSES[row[2]].colour}"/>`;
    });
    layer("spheres").innerHTML = paths.join("");
    const markers = rows.map((row) => {
      const { colour, marker } = CLASSES[row[2]];
      return `<path d="M${place(row)}${marker}" fill="${colour}" data-row="${row}"/>`;
    });
    layer("rows").innerHTML = markers.join("");
  }

  function explain() {
    const best = ihcModel.winner(spheres, cursor, gravity());
    const pair = ([x, y]) => `(${x.toFixed(2)}, ${y.toFixed(2)})`;
    let link = "";
    let text = "There are no points. Add one.";
    if (best >= 0) {
      const radius = spheres.radii[best];
      link = `<path d="M${place(cursor)}L${place(rows[best])}" stroke-dasharray="3 3"/>`;
      text =
        `${pair(cursor)} is class ${CLASSES[rows[best][2]].name}. ` +
        `The winning sphere is at ${pair(rows[best])}, ` +
        `with distance ${spheres.distance(rows[best], cursor).toFixed(3)} and ` +
        (Number.isFinite(radius) ? `radius ${radius.toFixed(3)}.` : "an infinite radius.");
    }
    layer("cursor").innerHTML = `${link}<path d="M${place(cursor)}m-7 0h14m-7-7v14"/>`;
    root.querySelector("[role=status]").textContent = text;
  }

  function update({ refit }) {
    control.gravityShown.value = gravity().toFixed(1);
    control.pShown.value = control.p.value;
    control.p.closest("label").hidden = control.metric.value !== "minkowski";
    control.undo.disabled = control.clear.disabled = rows.length === 0;
    if (refit) {
      spheres = ihcModel.fit([...rows], control.metric.value, control.p.valueAsNumber);
      drawSpheres();
    }
    explain();
    // A slider can move many times between frames, and the surface is the costly part.
    root.setAttribute("aria-busy", "true");
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => {
      drawSurface();
      root.setAttribute("aria-busy", "false");
    });
  }

  function setRows(next) {
    rows = next;
    update({ refit: true });
  }

  function moveTo(x, y) {
    cursor = [x, y].map((value) => Math.round(100 * Math.max(-1, Math.min(1, value))) / 100);
    explain();
  }

  function follow(event) {
    const box = plane.getBoundingClientRect();
    const across = (event.clientX - box.left) / box.width;
    moveTo(2 * across - 1, 1 - (2 * (event.clientY - box.top)) / box.height);
  }

  const add = () => setRows([...rows, [...cursor, Number(control.label.value)]]);

  plane.addEventListener("pointermove", follow);
  plane.addEventListener("click", (event) => {
    follow(event);
    add();
  });
  plane.addEventListener("keydown", (event) => {
    const arrows = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };
    const step = event.shiftKey ? 0.01 : 0.05;
    const arrow = arrows[event.key];
    if (arrow) moveTo(cursor[0] + step * arrow[0], cursor[1] + step * arrow[1]);
    else if (event.key === "Enter" || event.key === " ") add();
    else return;
    event.preventDefault();
    event.stopPropagation(); // The theme turns the page on an arrow key.
  });
  form.addEventListener("input", ({ target }) => {
    if (target !== control.label) update({ refit: target !== control.gravity });
  });
  control.undo.addEventListener("click", () => setRows(rows.slice(0, -1)));
  control.clear.addEventListener("click", () => setRows([]));
  control.restart.addEventListener("click", () => {
    form.reset();
    setRows([...START]);
  });
  update({ refit: true });
})();
