// Turns lines into SVG.
import { Scale, shortNumber, ticks, valueRange, xAxes } from "./scale.js";

// A line with no more points in sight than this gets a dot for each.
const mostDots = 60;
const margin = { left: 56, right: 14, top: 8, bottom: 22 };

// Users' text only ever gets into the page as a text node, through `children`.
export function shape(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

// Gives the classes for a line's colour and dashes, as lineClass in web.go does.
export function styleClass(line) {
  return line.kind === "givenUp" ? "given-up colour3" : `colour${line.style % 10} dashes${Math.floor(line.style / 10)}`;
}

// Returns the indexes of a line's points between two values of an axis, and with `beyond` their neighbours too.
function inSight(line, axis, [low, high], beyond) {
  const indexes = [];
  const last = line.values.length - 1;
  const reach = beyond && line.kind !== "givenUp" ? 1 : 0;
  for (let index = 0; index <= last; index++) {
    const reachesIn = line.x(axis, Math.min(index + reach, last)) >= low && line.x(axis, Math.max(index - reach, 0)) <= high;
    if (reachesIn) indexes.push(index);
  }
  return indexes;
}

// Returns the least and the most of the values in sight, and whether all are whole numbers.
function extent(lines, { axis, range, logarithmic }) {
  const found = { least: Infinity, most: -Infinity, whole: true };
  for (const line of lines) {
    const within = inSight(line, axis, range, false);
    for (const index of within.length > 1 ? within : inSight(line, axis, range, true)) {
      for (const value of [line.values[index], line.low?.[index], line.high?.[index]]) {
        if (!Number.isFinite(value) || (logarithmic && value <= 0)) continue;
        found.least = Math.min(found.least, value);
        found.most = Math.max(found.most, value);
        found.whole &&= Number.isInteger(value);
      }
    }
  }
  return found;
}

// Joins points, with a gap where one has no place. Of the points in one column of pixels it keeps
// the first, the extremes and the last, so that a spike shows at any length.
function linePath(points) {
  let path = "";
  let command = "M";
  let column = [];
  const endColumn = () => {
    const heights = column.map(([, y]) => y);
    const extremes = [heights.reduce((a, b) => Math.min(a, b), Infinity), heights.reduce((a, b) => Math.max(a, b), -Infinity)];
    const kept = column.length <= 4 ? column : [column[0], ...extremes.map((y) => [column[0][0], y]), column.at(-1)];
    for (const [x, y] of kept) {
      path += `${command}${x.toFixed(1)} ${y.toFixed(1)}`;
      command = "L";
    }
    column = [];
  };
  for (const [x, y] of points) {
    if (Number.isNaN(y)) {
      endColumn();
      command = "M";
      continue;
    }
    if (column.length > 0 && Math.floor(x) !== Math.floor(column[0][0])) endColumn();
    column.push([x, y]);
  }
  endColumn();
  return path;
}

// Outlines the span of the clients, with one point for each column of pixels.
function bandPath(line, indexes, xOf, y) {
  const columns = new Map();
  for (const index of indexes) {
    const top = y.place(line.high[index]);
    const bottom = y.logarithmic && line.low[index] <= 0 ? y.from : y.place(line.low[index]);
    if (Number.isNaN(top + bottom)) continue;
    const x = Math.round(xOf(index));
    const [highest, lowest] = columns.get(x) ?? [top, bottom];
    columns.set(x, [Math.min(highest, top), Math.max(lowest, bottom)]);
  }
  const upper = [...columns].map(([x, [top]]) => `${x} ${top.toFixed(1)}`);
  const lower = [...columns].map(([x, [, bottom]]) => `${x} ${bottom.toFixed(1)}`);
  return columns.size > 0 ? `M${upper.concat(lower.reverse()).join(" ")}Z` : "";
}

function drawLine(line, { axis, range }, x, y, withBand) {
  const indexes = inSight(line, axis, range, true);
  const xOf = (index) => x.place(line.x(axis, index));
  const points = indexes.map((index) => [xOf(index), y.place(line.values[index])]);
  const group = shape("g", { class: `${styleClass(line)} ${line.kind === "client" ? "client" : ""}` });
  if (line.low && withBand) group.append(shape("path", { class: "band", d: bandPath(line, indexes, xOf, y) }));
  if (line.kind !== "givenUp") group.append(shape("path", { class: "line", d: linePath(points) }));
  const dotted = line.kind === "givenUp" || points.length <= (line.kind === "client" ? 1 : mostDots);
  for (const [cx, cy] of dotted ? points : []) {
    if (!Number.isNaN(cy)) group.append(shape("circle", { cx, cy, r: 2.2 }));
  }
  return group;
}

function drawAxes(axis, x, y, leastStep) {
  const parts = [];
  for (const value of ticks(y, Math.max((y.from - y.to) / 27, 3), leastStep)) {
    const at = y.place(value);
    parts.push(shape("path", { class: "grid", d: `M${x.from} ${at}H${x.to}` }));
    parts.push(shape("text", { class: "y", x: x.from - 6, y: at + 3.5, "text-anchor": "end" }, shortNumber(value)));
  }
  for (const value of xAxes[axis].ticks(x, Math.max((x.to - x.from) / (axis === "round" ? 50 : 70), 3))) {
    parts.push(shape("text", { class: "x", x: x.place(value), y: y.from + 17, "text-anchor": "middle" }, xAxes[axis].text(value)));
  }
  return parts;
}

// Draws lines over a range of an x axis. It returns the picture, its scales, and each line's element.
export function drawChart(lines, options) {
  const { width, height, logarithmic, fromZero } = options;
  const { least, most, whole } = extent(lines, options);
  const hasValues = least <= most;
  const values = hasValues ? valueRange(least, most, fromZero && !logarithmic) : [1, 10];
  const x = new Scale(options.range, [margin.left, width - margin.right]);
  const y = new Scale(values, [height - margin.bottom, margin.top], logarithmic && values[0] > 0);
  const picture = shape("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" });
  if (hasValues) {
    picture.append(...drawAxes(options.axis, x, y, whole && values[1] - values[0] >= 1 ? 1 : 0));
  } else {
    const note = logarithmic ? "No value here is above zero." : "No value here is a number.";
    picture.append(shape("text", { x: width / 2, y: height / 2, "text-anchor": "middle" }, note));
  }
  // An inner picture cuts off the parts of lines that lead out of sight.
  const [left, wide] = [x.from - 4, x.to - x.from + 8];
  const area = shape("svg", { x: left, width: wide, height: y.from + 4, viewBox: `${left} 0 ${wide} ${y.from + 4}` });
  const withBand = !lines.some((line) => line.kind === "client");
  const groups = new Map(lines.map((line) => [line, drawLine(line, options, x, y, withBand)]));
  area.append(...[...groups.values()].reverse()); // the first line lies on top
  picture.append(area);
  return { picture, area, x, y, groups };
}
