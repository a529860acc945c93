// Reads the data that curves.go puts in the page.

export class Line {
  constructor(data, axes) {
    Object.assign(this, data);
    this.axes = axes;
    this.values = data.values.map((value) => value ?? NaN);
    this.low = data.low?.map((value) => value ?? NaN);
    this.high = data.high?.map((value) => value ?? NaN);
    this.places = [];
    let place = 0;
    for (const step of data.steps) {
      place += step;
      this.places.push(place);
    }
    // The key stays the same when the page is brought up to date.
    this.key = `${data.kind} ${data.run || data.name}`;
  }

  // Returns where the line's point with that index lies on an x axis.
  x(axis, index) {
    return this.axes[axis][this.places[index]];
  }

  // Returns the index of the point nearest to a cursor. Without a cursor that is the last point.
  nearest(cursor) {
    let best = this.values.length - 1;
    if (!cursor) return best;
    const distance = (index) => Math.abs(this.x(cursor.axis, index) - cursor.at);
    for (let index = best - 1; index >= 0; index--) {
      if (distance(index) < distance(best)) best = index;
    }
    return best;
  }
}

// Returns the curves, each with its lines.
export async function unpackCurves(packed) {
  const binary = atob(packed.replaceAll("-", "+").replaceAll("_", "/"));
  const compressed = new Blob([Uint8Array.from(binary, (character) => character.charCodeAt(0))]);
  const set = await new Response(compressed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
  return set.curves.map((curve) => ({
    ...curve,
    lines: curve.lines.filter((line) => line.steps.length > 0).map((line) => new Line(line, set.axes[line.axes])),
  }));
}
