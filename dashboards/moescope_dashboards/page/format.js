// Values as the page shows them. An unknown one is a dash, never a zero. Times are UTC, as in alerts and SQL.

const MICROSECONDS = { µs: 1, ms: 1e3, s: 1e6 };
const SECONDS = { s: 1, min: 60, h: 3600, d: 86_400 };

const numbers = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = numbers({ maximumFractionDigits: 0 });
const twoDigits = numbers({ maximumSignificantDigits: 2 });
const threeDigits = numbers({ minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const compact = numbers({ notation: "compact", maximumSignificantDigits: 3 });

function number(value, isShort) {
  const size = Math.abs(value);
  if (size >= 1000 || Number.isInteger(value)) return (isShort ? compact : whole)(value);
  return size < 1e-4 ? value.toExponential(1) : threeDigits(value);
}

/** The name and size of the largest of the units that the value reaches. */
const unitFor = (value, units) =>
  Object.entries(units).findLast(([, size], index) => !index || Math.abs(value) >= size);

function scaled(value, units) {
  const [name, size] = unitFor(value, units);
  return `${number(value / size)} ${name}`;
}

const withoutZeros = (text) => text.replace(/\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)/, "$1");

export const moment = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");
export const clock = (seconds) => moment(seconds).slice(11);
export const day = (seconds) =>
  new Date(seconds * 1000).toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
export const duration = (seconds) => withoutZeros(scaled(seconds, SECONDS));
export const secondsInUnit = (seconds) => unitFor(seconds, SECONDS)[1];

/** Without the date, if that is the same as the other's. */
export const momentNear = (seconds, other) =>
  (moment(seconds).slice(0, 10) === moment(other).slice(0, 10) ? clock : moment)(seconds);
export const period = (since, until = since) =>
  `${moment(since)}${until > since ? ` to ${momentNear(until, since)}` : ""} UTC`;

const UNITS = {
  number,
  count: number,
  share: (value) => `${value && Math.abs(value) < 0.01 ? twoDigits(100 * value) : (100 * value).toFixed(1)}%`,
  ratio: (value) => `${Math.abs(value) < 100 ? value.toFixed(2) : whole(value)}×`,
  per_second: (value, isShort) => `${number(value, isShort)}/s`,
  microseconds: (value) => scaled(value, MICROSECONDS),
  seconds: (value) => (value && Math.abs(value) < 1 ? scaled(value * 1e6, MICROSECONDS) : duration(value)),
  time: moment,
};

export function show(value, unit, isShort = false) {
  if (value == null) return "–";
  return typeof value === "number" && unit in UNITS ? UNITS[unit](value, isShort) : String(value);
}

/** For an axis or a scale. */
export const tick = (value, unit) => withoutZeros(show(value, unit, true));

export const isNumber = (label) => /^\d+$/.test(label);

/** A bare number says what it counts, as in "Layer 3". */
export const named = (title, label) => (isNumber(label) ? `${title} ${label}` : label);
