// Shows the scenes that explore.py wrote. All text goes in as text, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const [colors, scenes] = JSON.parse(byId("data").textContent);
const [view, world, slider, details] = ["view", "world", "slider", "details"].map(byId);

let trail = [{ scene: scenes[0], stop: 0 }]; // the scenes that are open, outermost first
let cards, edges, timed; // the elements of the innermost; `timed` appear at some stop
let camera, timer;
const here = () => trail.at(-1);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function makeSvg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function put(element, [left, top, width, height]) {
  for (const [name, value] of Object.entries({ left, top, width, height })) {
    element.style[name] = `${value}px`;
  }
  world.append(element);
  return element;
}

// ---- The picture ----

function drawPlot([rows, heights, [width, height]]) {
  const canvas = make("canvas");
  [canvas.width, canvas.height] = [rows[0].length * width, rows.length * height];
  const pen = canvas.getContext("2d");
  rows.forEach((row, i) => row.forEach((color, j) => {
    pen.fillStyle = colors[color];
    if (heights.length) pen.fillRect(j * width, height - heights[j], width - 1, heights[j]);
    else pen.fillRect(j * width, i * height, width, height);
  }));
  return canvas;
}

function drawRow(row) {
  const element = make("div", row.role + (row.red ? " red" : ""));
  if (row.role === "plots") {
    row.plots.forEach((plot, isGradient) => plot && timed.push({
      element: element.appendChild(drawPlot(plot)),
      from: isGradient ? row.settled : row.known,
    }));
    return element;
  }
  element.textContent = row.text;
  element.style.fontSize = `${row.size}px`;
  if (row.role === "value") timed.push({ element, from: row.known });
  if (row.role === "gradient") timed.push({ element, from: row.settled, text: row.text, row });
  return element;
}

// Graphviz gives the points of a Bézier curve, after "e,x,y" or "s,x,y" for an arrow's tip.
function drawEdge({ pos, penwidth, style, dir, tail, head }, layout, height) {
  const ends = [tail, head].map((id) => layout.objects.find((item) => item._gvid === id).name);
  const group = makeSvg("g", { class: style === "dashed" ? "edge red" : "edge" });
  const parts = pos.split(" ").map((part) => part.split(","));
  const point = (part) => [+part.at(-2), height - part.at(-1)];
  const [first, ...rest] = parts.filter((part) => part.length === 2).map(point);
  group.append(makeSvg("path", { d: `M${first}C${rest.join(" ")}`, "stroke-width": penwidth }));
  for (const tip of parts.filter((part) => part.length === 3)) {
    const [x, y] = tip[0] === "s" ? first : rest.at(-1);
    const [dx, dy] = [(point(tip)[0] - x) / 2, (point(tip)[1] - y) / 2];
    group.append(makeSvg("polygon", { points: [point(tip), x - dy, y + dx, x + dy, y - dx] }));
  }
  return { group, ends: dir === "back" ? ends.reverse() : ends };
}

const numbers = (text) => text.split(",").map(Number);

// Graphviz gives a box's corners in points, and a card's centre in points and its size in inches.
// Its y axis points up.
function placeOf({ bb, pos, width, height }) {
  const [x, y, right, top] = numbers(bb ?? pos);
  const [w, h] = bb ? [right - x, top - y] : [72 * width, 72 * height];
  const sceneHeight = here().scene.size[1];
  return bb ? [x, sceneHeight - top, w, h] : [x - w / 2, sceneHeight - y - h / 2, w, h];
}

function drawScene() {
  const { scene, stop, source } = here();
  world.replaceChildren();
  [cards, timed, details.hidden] = [{}, [], true];
  const { layout } = scene;
  scene.size = numbers(layout.bb).slice(2);
  for (const item of layout.objects) {
    if (item.name in scene.boxes) put(make("div", "box", scene.boxes[item.name]), placeOf(item));
    if (item.name in scene.faces) scene.faces[item.name].at = placeOf(item);
  }
  const visible = (layout.edges ?? []).filter((edge) => edge.pos && edge.style !== "invis");
  edges = visible.map((edge) => drawEdge(edge, layout, scene.size[1]));
  put(makeSvg("svg", {}), [0, 0, ...scene.size]).append(...edges.map((edge) => edge.group));
  for (const [key, face] of Object.entries(scene.faces)) {
    const card = make("div", `card ${face.kind}`, ...face.rows.map(drawRow));
    card.classList.toggle("opens", "opens" in face);
    card.tabIndex = 0;
    card.onclick = () => ("opens" in face ? openLayer(key) : showDetails(face));
    card.onkeydown = (event) => event.key === "Enter" && card.click();
    cards[key] = put(card, face.at);
  }
  byId("path").replaceChildren(...trail.flatMap(({ scene }, level) => {
    const button = make("button", "", scene.title);
    button.disabled = level === trail.length - 1;
    button.onclick = () => backTo(level);
    return level ? ["›", button] : [button];
  }));
  if (source) byId("path").append(make("small", "", ` ${source.join(": ")}`));
  slider.max = scene.stops.length - 1;
  fit();
  go(stop);
}

// A layer opens at the same moment: before its forward pass, between the two, or after both.
function openLayer(key) {
  const { scene, stop } = here();
  const inner = scenes[scene.faces[key].opens];
  const passed = scene.stops.slice(0, stop).filter((s) => s.card === key && s.sources);
  const turn = inner.stops.findIndex((s) => s.phase === "backward");
  const last = inner.stops.length - 1;
  const between = turn < 0 ? last : turn - (scene.stops[stop].phase === "forward");
  const finished = passed.length > 1 || scene.stops[stop].phase === "done";
  const { source } = scene.faces[key];
  trail.push({ scene: inner, stop: finished ? last : passed.length ? between : 0, source });
  drawScene();
}

function backTo(level) {
  trail = trail.slice(0, level + 1);
  drawScene();
}

function showDetails(face) {
  const shut = make("button", "", "×");
  shut.onclick = () => (details.hidden = true);
  details.replaceChildren(shut);
  const [place, code] = face.source ?? [];
  if (place) details.append(make("small", "", place), make("code", "", code));
  if (["layer", "run", "gap"].includes(face.kind)) {
    details.append(make("p", "note", "The page is too large to hold the inside of this layer."));
  }
  for (const { name, note, tables } of face.arrays) {
    details.append(make("h2", "", name, make("small", "", note)));
    tables.forEach((lines, isGradient) => lines.length && details.append(
      make("small", "", isGradient ? "gradient" : "value"),
      table(lines.map((line) => line.split(" ")), isGradient ? "gradient" : ""),
    ));
  }
  details.hidden = false;
}

function table(lines, className) {
  const row = (cells) => make("tr", "", ...cells.map((cell) => make("td", "", cell)));
  return make("table", className, ...lines.map(row));
}

// ---- Stepping ----

function go(to) {
  const { scene } = here();
  const k = (here().stop = Math.max(0, Math.min(to, scene.stops.length - 1)));
  const stop = scene.stops[k];
  const sources = stop.sources ?? []; // only a step or a layer has them
  const soFar = Object.assign({}, ...scene.stops.slice(0, k + 1).map((s) => s.so_far));
  for (const { element, from, text, row } of timed) {
    const partial = k < from && soFar[row?.node];
    element.classList.toggle("later", k < from && !partial);
    if (text) element.textContent = partial || text;
  }
  for (const [key, card] of Object.entries(cards)) {
    card.classList.toggle("lit", key === stop.card);
    card.classList.toggle("source", sources.includes(key));
  }
  // The label of a weight, "n1_n2", sits on the edge from "n1" to "n2".
  for (const { group, ends: [tail, head] } of edges) {
    const isAtWork = head.split("_").at(-1) === stop.card;
    group.classList.toggle("lit", isAtWork && [tail, head].some((end) => sources.includes(end)));
  }
  document.body.dataset.phase = stop.phase;
  slider.value = k;
  byId("count").textContent = `${k} / ${slider.max}`;
  [byId("back").disabled, byId("next").disabled] = [k === 0, k === +slider.max];
  showWorking(stop);
  if (stop.card) follow(scene.faces[stop.card].at);
}

function showWorking({ phase, heading, within, lines, sums }) {
  const label = { start: "Start", forward: "Forward", backward: "Backward", done: "Done" }[phase];
  const title = make("h2", "", make("span", "phase", label), make("span", "heading", heading));
  if (within) {
    const [name, whole, part] = within;
    const at = whole.indexOf(part);
    const marked = [whole.slice(0, at), make("mark", "", part), whole.slice(at + part.length)];
    title.append(make("small", "", `in ${name} = `, ...(at < 0 ? [whole] : marked)));
  }
  const rows = table(lines);
  if (lines[0]?.length === 3) {
    const headings = ["", "local derivative", "gradient × local derivative"];
    rows.prepend(make("tr", "", ...headings.map((text) => make("th", "", text))));
  }
  byId("working").replaceChildren(
    title, rows,
    ...sums.map((sum) => make("div", "sum", sum)),
  );
}

function play(on) {
  clearInterval(timer);
  timer = on && setInterval(() => (byId("next").disabled ? play(false) : go(here().stop + 1)), 1200);
  byId("play").textContent = on ? "Pause" : "Play";
  if (on) go(byId("next").disabled ? 0 : here().stop + 1);
}

function step(to) {
  play(false);
  go(to);
}

// ---- Panning and zooming ----

function look(x, y, scale) {
  camera = { x, y, scale };
  world.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
}

// Unless asked to show it all, it keeps the text legible, and the steps carry the view along.
function fit(smallest = 0.85) {
  const [width, height] = here().scene.size;
  const whole = Math.min((view.clientWidth - 24) / width, (view.clientHeight - 24) / height, 2.2);
  const scale = Math.max(whole, whole < 0.45 ? smallest : 0, 0.05);
  const x = Math.max((view.clientWidth - width * scale) / 2, 12);
  look(x, (view.clientHeight - height * scale) / 2, scale);
}

function follow([left, top, width, height]) {
  const { x, y, scale } = camera;
  const keep = (offset, start, size, room) => {
    const isInSight = offset + start * scale >= 0 && offset + (start + size) * scale <= room;
    return isInSight ? offset : room / 2 - (start + size / 2) * scale;
  };
  look(keep(x, left, width, view.clientWidth), keep(y, top, height, view.clientHeight), scale);
}

function zoom(factor, x = view.clientWidth / 2, y = view.clientHeight / 2) {
  const scale = Math.min(Math.max(camera.scale * factor, 0.05), 8);
  const ratio = scale / camera.scale;
  look(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, scale);
}

const inView = (event) => [event.clientX, event.clientY - view.getBoundingClientRect().top];
const fingers = new Map();
view.onpointerdown = (event) => fingers.set(event.pointerId, inView(event));
window.onpointerup = window.onpointercancel = (event) => fingers.delete(event.pointerId);
view.onpointermove = (event) => {
  const [before, now] = [fingers.get(event.pointerId), inView(event)];
  if (!before || !event.buttons) return;
  const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
  if (!view.hasPointerCapture(event.pointerId) && distance(before, now) < 5) return;
  view.setPointerCapture(event.pointerId); // from here on it is a drag, and no longer a click
  const other = [...fingers].find(([id]) => id !== event.pointerId)?.[1];
  if (other) zoom(distance(now, other) / (distance(before, other) || 1), ...other);
  else look(camera.x + now[0] - before[0], camera.y + now[1] - before[1], camera.scale);
  fingers.set(event.pointerId, now);
};
view.addEventListener("wheel", (event) => {
  if (window !== window.top && !document.hasFocus()) return; // let the notebook scroll past
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 400), ...inView(event));
}, { passive: false });

// ---- Controls ----

const actions = {
  back: () => step(here().stop - 1),
  next: () => step(here().stop + 1),
  play: () => play(!timer),
  fit: () => fit(0),
  "zoom-in": () => zoom(1.25),
  "zoom-out": () => zoom(0.8),
  theme: () => document.documentElement.classList.toggle("dark"),
};
const keys = {
  ArrowLeft: actions.back, PageUp: actions.back, ArrowRight: actions.next, PageDown: actions.next,
  Home: () => step(0), End: () => step(Infinity), " ": actions.play, 0: actions.fit,
  "+": actions["zoom-in"], "=": actions["zoom-in"], "-": actions["zoom-out"],
  Escape: () => (details.hidden ? backTo(Math.max(trail.length - 2, 0)) : (details.hidden = true)),
};
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
slider.oninput = () => step(+slider.value);
document.onkeydown = (event) => {
  const isPress = event.key === " " && event.target.tagName === "BUTTON";
  if (!(event.key in keys) || isPress || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key]();
};
new ResizeObserver(() => fit()).observe(view);
if (matchMedia("(prefers-color-scheme: dark)").matches) actions.theme();
drawScene();
