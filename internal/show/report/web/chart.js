// One chart, which answers the pointer and the keys. Its axis, zoom and cursor are those of all charts.
import { drawChart, shape } from "./drawing.js";
import { merge, ownedByScript } from "./merge.js";
import { writeReadout } from "./readout.js";
import { clamp } from "./scale.js";

// A drag over fewer pixels than this is a click.
const leastDrag = 8;

export class Chart {
  constructor(figure, charts) {
    this.figure = figure;
    this.charts = charts;
    this.plot = figure.querySelector(".plot");
    this.readout = figure.querySelector(".readout");
    // chosenKey names the line that stands out, and dragStart is where a drag to zoom began.
    this.chosenKey = null;
    this.dragStart = null;
    ownedByScript.add(this.plot).add(this.readout);
    this.plot.tabIndex = 0;
    this.plot.role = "application";
    this.plot.ariaLabel = `Chart of ${figure.querySelector("b").textContent}. The arrow keys read its values.`;
    this.listen();
  }

  listen() {
    const on = (type, handler) => this.plot.addEventListener(type, handler);
    on("pointerdown", (event) => this.press(event));
    on("pointermove", (event) => this.point(event));
    on("pointerup", (event) => this.release(event));
    on("pointercancel", () => this.endDrag());
    on("dblclick", () => this.charts.reset());
    on("keydown", (event) => this.key(event));
    // A screen reader should speak the values of one chart, not of all.
    on("focus", () => this.readout.setAttribute("aria-live", "polite"));
    on("blur", () => this.readout.removeAttribute("aria-live"));
    new ResizeObserver(() => {
      if (this.plot.clientWidth !== this.width) this.draw();
    }).observe(this.plot);
  }

  draw() {
    this.width = this.plot.clientWidth;
    this.lines = this.curve.lines.filter((line) => this.charts.shows(line));
    this.drawing = drawChart(this.lines, {
      width: Math.max(this.width, 200),
      height: Math.round(clamp(this.width * 0.46, 170, 440)),
      axis: this.charts.axis,
      range: this.charts.range,
      logarithmic: this.figure.querySelector(".log-scale").checked,
      fromZero: this.curve.fromZero,
    });
    this.marks = shape("g", { class: "cursor" });
    this.drawing.area.append(this.marks);
    this.plot.replaceChildren(this.drawing.picture);
    this.showCursor();
  }

  get chosen() {
    return this.lines.find((line) => line.key === this.chosenKey);
  }

  // The line whose rounds the keys step through.
  get leading() {
    const runs = this.lines.filter((line) => line.kind === "run");
    return runs.find((line) => line.key === this.chosenKey) ?? runs[0];
  }

  // Every run is read out, but of many clients only the chosen one, and a round that was given up
  // only where the cursor is on it.
  readings() {
    const { cursor } = this.charts;
    const chosen = this.chosen;
    const wanted = this.lines.filter((line) => line.kind !== "client" || line === chosen);
    const all = wanted.map((line) => ({ line, index: line.nearest(cursor) }));
    const distance = ({ line, index }) => Math.abs(line.x(cursor.axis, index) - cursor.at);
    return all.filter((reading) => reading.line.kind !== "givenUp" || (cursor && distance(reading) <= distance(all[0])));
  }

  placeOf({ line, index }) {
    return [this.drawing.x.place(line.x(this.charts.axis, index)), this.drawing.y.place(line.values[index])];
  }

  showCursor() {
    const readings = this.readings();
    const chosen = this.lines.length > 1 ? this.chosen : undefined;
    merge(this.readout, writeReadout(readings, chosen, this.charts.axis));
    for (const [line, group] of this.drawing.groups) group.classList.toggle("chosen", line === chosen);
    this.marks.replaceChildren();
    const { x, y, groups } = this.drawing;
    for (const reading of this.charts.cursor ? readings : []) {
      const [cx, cy] = this.placeOf(reading);
      if (reading.line === this.leading) this.marks.prepend(shape("path", { d: `M${cx} ${y.to}V${y.from}` }));
      if (!Number.isNaN(cy)) this.marks.append(shape("circle", { cx, cy, r: 4, class: groups.get(reading.line).classList[0] }));
    }
    if (this.dragStart !== null) {
      const [left, right] = [this.dragStart, this.dragEnd].map((at) => clamp(at, x.from, x.to)).sort((a, b) => a - b);
      this.marks.append(shape("rect", { class: "sweeping", x: left, width: right - left, y: y.to, height: y.from - y.to }));
    }
  }

  // Returns where in the picture a pointer is.
  locate(event) {
    return new DOMPoint(event.clientX, event.clientY).matrixTransform(this.drawing.picture.getScreenCTM().inverse());
  }

  press(event) {
    // A finger reads values as it moves, and has buttons to zoom with.
    if (event.pointerType === "mouse" && event.button === 0) this.dragStart = this.locate(event).x;
    this.plot.setPointerCapture(event.pointerId);
    this.point(event);
  }

  point(event) {
    const pointer = this.locate(event);
    const cursor = { axis: this.charts.axis, at: this.drawing.x.valueAt(pointer.x) };
    let least = Infinity;
    for (const line of this.lines) {
      const [x, y] = this.placeOf({ line, index: line.nearest(cursor) });
      const distance = Math.hypot(x - pointer.x, y - pointer.y);
      if (distance < least) {
        least = distance;
        this.chosenKey = line.key;
      }
    }
    this.dragEnd = pointer.x;
    this.charts.moveCursor(cursor, this);
  }

  release(event) {
    const ends = [this.dragStart, this.locate(event).x];
    const dragged = this.dragStart !== null && Math.abs(ends[1] - ends[0]) >= leastDrag;
    this.endDrag();
    if (dragged) this.charts.zoomTo(ends.map((at) => this.drawing.x.valueAt(at)).sort((a, b) => a - b));
  }

  endDrag() {
    this.dragStart = null;
    this.showCursor();
  }

  // Moves the cursor by a number of the leading line's points.
  step(count) {
    const line = this.leading;
    if (!line) return;
    const index = clamp(line.nearest(this.charts.cursor) + count, 0, line.values.length - 1);
    this.charts.goToRound(line.x("round", index), this);
  }

  chooseLine(offset) {
    const place = this.lines.indexOf(this.chosen ?? this.lines[0]);
    this.chosenKey = this.lines.at((place + offset) % this.lines.length)?.key;
    this.showCursor();
  }

  key(event) {
    const stride = event.shiftKey ? 10 : 1;
    const action = {
      ArrowLeft: () => this.step(-stride),
      ArrowRight: () => this.step(stride),
      PageUp: () => this.step(-100),
      PageDown: () => this.step(100),
      Home: () => this.step(-Infinity),
      End: () => this.step(Infinity),
      ArrowUp: () => this.chooseLine(-1),
      ArrowDown: () => this.chooseLine(1),
      "+": () => this.charts.zoomBy(0.5),
      "=": () => this.charts.zoomBy(0.5),
      "-": () => this.charts.zoomBy(2),
      Escape: () => this.charts.reset(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
