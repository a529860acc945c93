// All the charts of a page, with the axis, zoom and cursor that they share, and the controls for those.
import { Chart } from "./chart.js";
import { unpackCurves } from "./lines.js";
import { clamp, xAxes } from "./scale.js";

export class Charts {
  constructor() {
    this.byFigure = new Map();
    this.packed = "";
    // zoom is a range of the x axis, and cursor is a value `at` on an `axis`. Either may be null.
    this.zoom = null;
    this.cursor = null;
    // The controls can appear with a later update of the page, so their events are taken here.
    document.addEventListener("click", (event) => this.click(event.target));
    document.addEventListener("input", (event) => this.change(event.target));
  }

  // Takes up the page's data, if that has changed.
  async load() {
    const packed = document.getElementById("charts")?.dataset.curves;
    if (!packed || packed === this.packed) return;
    const curves = await unpackCurves(packed);
    const before = this.byFigure;
    this.packed = packed;
    this.byFigure = new Map();
    for (const curve of curves) {
      const figure = document.getElementById(curve.id);
      const chart = before.get(figure) ?? new Chart(figure, this);
      chart.curve = curve;
      this.byFigure.set(figure, chart);
    }
    this.draw();
  }

  get all() {
    return [...this.byFigure.values()];
  }

  // The chart that the buttons act on: the one last used, or else the one with the most rounds.
  get current() {
    const length = (chart) => chart.leading?.values.length ?? 0;
    return this.all.includes(this.lastUsed) ? this.lastUsed : this.all.reduce((a, b) => (length(b) > length(a) ? b : a));
  }

  shows(line) {
    return line.kind === "client" ? this.withClients : !this.hiddenRuns.has(line.run);
  }

  draw() {
    this.axis = document.getElementById("axis").value;
    this.withClients = document.getElementById("clients")?.checked ?? false;
    this.hiddenRuns = new Set([...document.querySelectorAll(".drawn:not(:checked)")].map((box) => box.value));
    this.whole = this.wholeRange();
    this.range = this.zoom ?? this.whole;
    for (const chart of this.all) chart.draw();
  }

  wholeRange() {
    const lines = this.all.flatMap((chart) => chart.curve.lines).filter((line) => this.shows(line));
    const low = this.axis === "round" ? 1 : 0;
    let high = low;
    for (const axes of new Set(lines.map((line) => line.axes))) {
      high = axes[this.axis].reduce((a, b) => Math.max(a, b), high);
    }
    return [low, high > low ? high : low + 1];
  }

  // Returns the cursor's place on the present axis.
  cursorOnAxis() {
    const line = this.current.leading;
    if (this.cursor.axis === this.axis || !line) return this.cursor.at;
    return line.x(this.axis, line.nearest(this.cursor));
  }

  moveCursor(cursor, chart) {
    this.cursor = cursor;
    this.lastUsed = chart ?? this.lastUsed;
    for (const each of this.all) each.showCursor();
    const box = document.getElementById("round");
    const line = this.current.leading;
    if (line && document.activeElement !== box) box.value = line.x("round", line.nearest(cursor));
  }

  // Moves the cursor, and the zoom with it if it would be out of sight.
  goToRound(round, chart) {
    this.moveCursor({ axis: "round", at: round }, chart);
    const at = this.cursorOnAxis();
    if (this.zoom && (at < this.zoom[0] || at > this.zoom[1])) this.zoomBy(1);
  }

  zoomBy(factor) {
    const [low, high] = this.range;
    const middle = this.cursor ? this.cursorOnAxis() : (low + high) / 2;
    const half = ((high - low) * factor) / 2;
    this.zoomTo([middle - half, middle + half]);
  }

  zoomTo([low, high]) {
    const [first, last] = this.whole;
    const span = Math.max(high - low, xAxes[this.axis].leastSpan);
    const start = clamp((low + high - span) / 2, first, last - span);
    this.zoom = span >= last - first ? null : [start, start + span];
    this.draw();
  }

  reset() {
    this.zoom = null;
    this.cursor = null;
    document.getElementById("round").value = "";
    for (const chart of this.all) chart.chosenKey = null;
    this.draw();
  }

  click(target) {
    if (this.byFigure.size === 0) return;
    const actions = new Map([
      ["earlier", () => this.current.step(-1)],
      ["later", () => this.current.step(1)],
      ["zoom-in", () => this.zoomBy(0.25)],
      ["zoom-out", () => this.zoomBy(4)],
      ["reset", () => this.reset()],
    ]);
    actions.get(target.id)?.();
  }

  change(target) {
    if (this.byFigure.size === 0) return;
    if (target.id === "round") {
      if (Number.isFinite(target.valueAsNumber)) this.goToRound(target.valueAsNumber);
      return;
    }
    if (target.id === "axis") this.zoom = null;
    this.draw();
  }
}
