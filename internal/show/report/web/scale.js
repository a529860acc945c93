// Maps values onto a picture, and finds the marks of its axes.

// A y axis spans at least this share of its size, so that a nearly constant series looks constant.
// chart.go has the same rule.
const leastRange = 0.02;
// Larger values are drawn at the edge, so that a diverged loss does not overflow the arithmetic.
const huge = 1e300;

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

export class Scale {
  constructor([low, high], [from, to], logarithmic = false) {
    Object.assign(this, { low, high, from, to, logarithmic });
  }

  // Returns NaN for a value that the scale has no place for.
  place(value) {
    if (this.logarithmic && !(value > 0)) return NaN;
    const bend = this.logarithmic ? Math.log10 : Number;
    const share = (bend(clamp(value, -huge, huge)) - bend(this.low)) / (bend(this.high) - bend(this.low));
    return this.from + clamp(share, -1000, 1000) * (this.to - this.from);
  }

  // This is only for a scale that is not logarithmic.
  valueAt(place) {
    return this.low + clamp((place - this.from) / (this.to - this.from), 0, 1) * (this.high - this.low);
  }
}

// Returns the ends of a y axis for values from low to high.
export function valueRange(least, most, fromZero) {
  const low = clamp(fromZero ? Math.min(least, 0) : least, -huge, huge);
  const high = clamp(most, -huge, huge);
  const size = Math.max(Math.abs(low), Math.abs(high));
  if (size < 1 / huge) return [0, 1];
  if (high - low >= leastRange * size) return [low, high];
  const middle = (low + high) / 2;
  return [middle - (leastRange * size) / 2, middle + (leastRange * size) / 2];
}

function roundStep(rough) {
  const unit = 10 ** Math.floor(Math.log10(rough));
  return unit * ([1, 2, 5].find((multiple) => multiple * unit >= rough) ?? 10);
}

function multiplesOf(step, { low, high }) {
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: clamp(count, 0, 50) }, (_, i) => (first + i) * step);
}

// Returns about `count` round values, no closer than leastStep.
export function ticks(scale, count, leastStep = 0) {
  const { low, high } = scale;
  if (!scale.logarithmic || high < 10 * low) {
    return multiplesOf(Math.max(roundStep((high - low) / count), leastStep), scale);
  }
  const exponents = { low: Math.log10(low), high: Math.log10(high) };
  const decades = exponents.high - exponents.low;
  if (decades > 2.5) {
    return multiplesOf(Math.ceil(decades / count), exponents).map((exponent) => Number(`1e${exponent}`));
  }
  const powers = multiplesOf(1, { low: exponents.low - 1, high: exponents.high });
  const marks = powers.flatMap((exponent) => [1, 2, 5].map((digit) => Number(`${digit}e${exponent}`)));
  return marks.filter((mark) => mark >= low && mark <= high);
}

// Writes a number with at most so many digits, and with an exponent where that is shorter to read.
export function shortNumber(value, digits = 6) {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size !== 0 && (size < 1e-4 || size >= 1e7) ? rounded.toExponential().replace("e+", "e") : String(rounded);
}

const timeUnits = [
  [86400, "d"],
  [3600, "h"],
  [60, "m"],
];

// Writes seconds as in 1h30m or 2m0.5s.
export function timeText(seconds) {
  let text = "";
  let rest = Number(seconds.toFixed(4));
  for (const [size, unit] of timeUnits) {
    if (rest >= size) text += Math.floor(rest / size) + unit;
    rest %= size;
  }
  return rest > 0 || text === "" ? `${text}${Number(rest.toFixed(4))}s` : text;
}

function timeTicks(scale, count) {
  const rough = (scale.high - scale.low) / count;
  const clockSteps = [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200];
  const days = 86400 * Math.max(roundStep(rough / 86400), 1);
  return multiplesOf(rough <= 10 ? roundStep(rough) : (clockSteps.find((step) => step >= rough) ?? days), scale);
}

// The x axes, by their names in the page's data. leastSpan is how far each can be zoomed in.
export const xAxes = {
  round: { ticks: (scale, count) => ticks(scale, count, 1), text: String, unit: "", leastSpan: 2 },
  seconds: { ticks: timeTicks, text: timeText, unit: "", leastSpan: 1e-3 },
  cost: { ticks, text: (dollars) => `$${shortNumber(dollars)}`, unit: "", leastSpan: 1e-7 },
  gpuHours: { ticks, text: (hours) => shortNumber(hours), unit: " GPU-hours", leastSpan: 1e-7 },
};
