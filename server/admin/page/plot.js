// Elements, number formats and line plots. Text only ever enters the page as text nodes.

export function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...children);
  return made;
}

// Like replaceChildren, but keeps the nodes that can stay, and with them an open tooltip or selected text.
export function update(target, children) {
  children.forEach((fresh, index) => {
    const old = target.childNodes[index];
    if (!old) return target.append(fresh);
    if (old.isEqualNode(fresh)) return;
    if (old.nodeName !== fresh.nodeName || fresh.nodeType === Node.TEXT_NODE) return old.replaceWith(fresh);
    old.className = fresh.className;
    old.style.cssText = fresh.style.cssText;
    if (old.title !== fresh.title) old.title = fresh.title;
    update(old, [...fresh.childNodes]);
  });
  while (target.childNodes.length > children.length) target.lastChild.remove();
}

function scaled(value, base, units) {
  let step = 0;
  for (; value >= base && step < units.length - 1; step++) value /= base;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))}${units[step]}`;
}

export const size = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]);
export const count = (number) => scaled(number, 1000, ["", "k", "M", "G"]);
export const latency = (us) => scaled(us, 1000, [" µs", " ms", " s"]);
export const duration = (ms) => scaled(ms / 1000, 60, [" s", " min", " h"]);

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [400, 112, 62, 8, 96];

// Each line is [field, label, tone]. A sample whose field is null has no point on that line.
export function plot(target, samples, lines, format) {
  const last = samples.at(-1);
  const spanMs = Math.max(30000, last ? last.time - samples[0].time : 0);
  const peak = Math.max(2, ...samples.flatMap((sample) => lines.map(([field]) => sample[field] ?? 0)));
  const x = (sample) => WIDTH - ((last.time - sample.time) / spanMs) * (WIDTH - LEFT);
  const y = (value) => BOTTOM - (value / peak) * (BOTTOM - TOP);

  const grid = [0, peak / 2, peak].flatMap((value) => [
    shape("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    shape("text", { x: LEFT - 6, y: y(value) + 3, "text-anchor": "end" }, format(value)),
  ]);
  const axis = [
    shape("text", { x: LEFT, y: HEIGHT - 2 }, `${duration(spanMs)} ago`),
    shape("text", { x: WIDTH, y: HEIGHT - 2, "text-anchor": "end" }, "now"),
  ];
  const curves = lines.map(([field, , tone]) => {
    const points = samples.filter((sample) => sample[field] !== null).map((sample) => `${x(sample)},${y(sample[field])}`);
    return shape("polyline", { class: tone, points: points.join(" ") });
  });
  const legend = lines.map(([field, label, tone]) =>
    element("span", "", element("i", tone), `${label} ${last?.[field] == null ? "–" : format(last[field])}`));

  target.replaceChildren(
    element("div", "legend", ...legend),
    shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" }, ...grid, ...axis, ...curves));
}
