// Writes the values under a chart.
import { styleClass } from "./drawing.js";
import { shortNumber, xAxes } from "./scale.js";

function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function position(line, index, axis) {
  const round = `round ${line.x("round", index)}`;
  if (axis === "round") return round;
  return `${round}, at ${xAxes[axis].text(line.x(axis, index))}${xAxes[axis].unit}`;
}

// Each reading is a line and the index of a point. A value has every digit that was recorded.
export function writeReadout(readings, chosen, axis) {
  const readout = document.createElement("div");
  for (const { line, index } of readings) {
    const where = position(line, index, axis);
    const label = line.name ? [element("span", "", line.name), element("small", "", where)] : [element("span", "", where)];
    const swatch = element("i", `swatch ${styleClass(line)}`);
    const value = element("b", "", String(line.values[index]));
    readout.append(element("div", line === chosen ? "chosen" : "", swatch, ...label, value));
  }
  const [first] = readings;
  if (readings.length === 1 && first.line.low) {
    const ends = [first.line.low, first.line.high].map((values) => shortNumber(values[first.index], 4));
    readout.append(element("div", "faint", `The clients range from ${ends[0]} to ${ends[1]}.`));
  }
  return readout;
}
