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
  const MOST_ROWS = 200; // More would make the page slow to answer.
  const ROOM = 0.09; // A tap nearer than this to a point was meant for that point.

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
  let held = null; // The row that is being moved, and whether it has moved yet.
  const earlier = []; // The states that Undo goes back to.
  let current;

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

  /** Say who wins at the cross, after any `notice`. */
  function explain(notice = "") {
    const best = ihcModel.winner(spheres, cursor, gravity());
    const pair = ([x, y]) => `(${x.toFixed(2)}, ${y.toFixed(2)})`;
    let link = "";
    let text = "There are no points. Add one.";
    if (best >= 0) {
      const radius = spheres.radii[best];
      const distance = spheres.distance(rows[best], cursor);
      const pull = Number.isFinite(radius) ? gravity() * radius : 0;
      link = `<path d="M${place(cursor)}L${place(rows[best])}" stroke-dasharray="3 3"/>`;
      text =
        `${pair(cursor)} is class ${CLASSES[rows[best][2]].name}. ` +
        `The winning sphere is at ${pair(rows[best])}, ` +
        `with distance ${distance.toFixed(3)} and ` +
        (Number.isFinite(radius) ? `radius ${radius.toFixed(3)}. ` : "an infinite radius, which counts as 0. ") +
        `Its score, the distance minus gravity times radius, is ${(distance - pull).toFixed(3)}.`;
    }
    const ring = held ? `<path data-held d="M${place(rows[held.index])}m-13 0a13 13 0 1 0 26 0a13 13 0 1 0-26 0" stroke-width="3"/>` : "";
    if (held?.byKey) notice = "You are holding a point. Space puts it down, and Escape puts it back. ";
    layer("cursor").innerHTML = `${link}${ring}<path d="M${place(cursor)}m-7 0h14m-7-7v14"/>`;
    root.querySelector("[role=status]").textContent = notice + text;
  }

  function update({ refit }) {
    control.gravityShown.value = gravity().toFixed(1);
    control.pShown.value = control.p.value;
    control.p.closest("label").hidden = control.metric.value !== "minkowski";
    control.clear.disabled = rows.length === 0;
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

  /** The points and settings as text, which is also the end of the page's address. */
  function state() {
    const settings = ["metric", "p", "gravity"].map((name) => `${name}=${control[name].value}`);
    return [...settings, `points=${rows.map((row) => row.join("_")).join("~")}`].join("&");
  }

  /** Take up a state. Whatever is missing or invalid in it gets its starting value. */
  function restore(text) {
    const given = new URLSearchParams(text);
    const metrics = [...control.metric.options].map((option) => option.value);
    control.metric.value = metrics.includes(given.get("metric")) ? given.get("metric") : metrics[0];
    for (const slider of [control.p, control.gravity]) {
      const value = parseFloat(given.get(slider.name));
      slider.value = Number.isFinite(value) ? value : slider.defaultValue;
    }
    const valid = (row) => row.length === 3 && row[2] in CLASSES && Math.abs(row[0]) <= 1 && Math.abs(row[1]) <= 1;
    const points = given.get("points")?.split("~").map((row) => row.split("_").map(Number));
    rows = points?.filter(valid).slice(0, MOST_ROWS) ?? [...START];
    held = null;
    update({ refit: true });
  }

  /** End an action. Undo can then take it back, and the address shows its result. */
  function commit({ undoable = true } = {}) {
    if (undoable && state() !== current) earlier.push(current);
    current = state();
    control.undo.disabled = earlier.length === 0;
    control.share.textContent = "Copy link";
    history.replaceState(null, "", `#${current}`);
  }

  function setRows(next) {
    rows = next;
    held = null;
    update({ refit: true });
    commit();
  }

  function moveTo(x, y) {
    cursor = [x, y].map((value) => Math.round(100 * Math.max(-1, Math.min(1, value))) / 100);
    if (!held?.moving) return explain();
    rows = rows.with(held.index, [...cursor, rows[held.index][2]]);
    update({ refit: true });
  }

  function follow(event) {
    const box = plane.getBoundingClientRect();
    const across = (event.clientX - box.left) / box.width;
    moveTo(2 * across - 1, 1 - (2 * (event.clientY - box.top)) / box.height);
  }

  /** Return the place in `rows` of the nearest point within `reach` of the cross, or -1. */
  function pointAt(reach) {
    const gaps = rows.map(([x, y]) => Math.hypot(x - cursor[0], y - cursor[1]));
    const least = Math.min(...gaps);
    return least <= reach ? gaps.indexOf(least) : -1;
  }

  function remove(reach) {
    const index = pointAt(reach);
    if (index >= 0) setRows(rows.toSpliced(index, 1));
  }

  function act(reach) {
    if (control.tool.value === "remove") remove(reach);
    if (control.tool.value !== "add") return;
    if (pointAt(Math.min(reach, ROOM)) >= 0) explain("A point is here already. Drag it to move it. ");
    else if (rows.length >= MOST_ROWS) explain(`The playground holds at most ${MOST_ROWS} points. Remove one first. `);
    else setRows([...rows, [...cursor, Number(control.label.value)]]);
  }

  function pickUp(index) {
    held = { index, moving: true, byKey: true };
    explain();
  }

  function putDown() {
    held = null;
    explain();
    commit();
  }

  function undo() {
    commit(); // A point that is still held is the last action.
    if (earlier.length) restore(earlier.pop());
    commit({ undoable: false });
  }

  // A finger is less exact than a mouse. A press becomes a drag once it has moved a few pixels.
  const reachOf = (event) => (event.pointerType === "touch" ? 0.12 : 0.06);
  let press = null;
  /** Put any held point back where it was. */
  function letGo() {
    press = null;
    if (held) restore(current);
  }
  plane.addEventListener("pointerdown", (event) => {
    if (!event.isPrimary) return letGo(); // Two fingers zoom the page, and change nothing.
    if (event.button !== 0) return;
    if (held) putDown();
    follow(event);
    press = { x: event.clientX, y: event.clientY, dragged: false };
    const index = control.tool.value === "ask" ? -1 : pointAt(reachOf(event));
    held = index >= 0 ? { index, moving: false } : null;
    plane.setPointerCapture(event.pointerId);
  });
  plane.addEventListener("pointermove", (event) => {
    if (!event.isPrimary) return;
    if (press && Math.hypot(event.clientX - press.x, event.clientY - press.y) > 5) {
      press.dragged = true;
      if (held) held.moving = true;
    }
    follow(event);
  });
  for (const ending of ["pointerup", "pointercancel"]) {
    plane.addEventListener(ending, (event) => {
      if (!press) return;
      putDown();
      if (!press.dragged && ending === "pointerup") act(reachOf(event));
      press = null;
    });
  }
  // A swipe scrolls the page, unless it starts on a point.
  plane.addEventListener("touchstart", (event) => held && event.preventDefault(), { passive: false });
  plane.addEventListener("keydown", (event) => {
    const arrows = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };
    const step = event.shiftKey ? 0.01 : 0.05;
    const arrow = arrows[event.key];
    const pressed = event.key === "Enter" || event.key === " ";
    if (arrow) moveTo(cursor[0] + step * arrow[0], cursor[1] + step * arrow[1]);
    else if (pressed && held) putDown();
    else if (event.key === " " && pointAt(0.06) >= 0) pickUp(pointAt(0.06));
    else if (pressed) act(0.06);
    else if (event.key === "Delete" || event.key === "Backspace") remove(0.06);
    else return;
    event.preventDefault();
    event.stopPropagation(); // The theme turns the page on an arrow key.
  });
  form.addEventListener("input", ({ target }) => {
    if (target !== control.label && target !== control.tool) update({ refit: target !== control.gravity });
  });
  form.addEventListener("change", () => commit());
  control.undo.addEventListener("click", undo);
  addEventListener("keydown", (event) => {
    const typing = event.target.matches("input[type=search]");
    if (event.key === "Escape") letGo();
    if (typing || event.key.toLowerCase() !== "z" || event.shiftKey || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    undo();
  });
  control.clear.addEventListener("click", () => setRows([]));
  control.restart.addEventListener("click", () => {
    form.reset();
    setRows([...START]);
  });
  control.share.addEventListener("click", async () => {
    commit();
    try {
      await navigator.clipboard.writeText(location.href);
      control.share.textContent = "Copied";
    } catch {
      control.share.textContent = "Copy the address bar";
    }
  });
  // A link to a heading changes the address too, and leaves the points as they are.
  addEventListener("hashchange", () => {
    if (!location.hash.includes("points=")) return history.replaceState(current, "");
    restore(location.hash.slice(1));
    commit();
  });
  restore(location.hash.includes("points=") ? location.hash.slice(1) : history.state ?? "");
  current = state();
  control.undo.disabled = true;
})();
