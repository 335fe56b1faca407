// Values as the page shows them. An unknown one is a dash, never a zero. Times are UTC, as in alerts and SQL.

const numbers = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = numbers({ maximumFractionDigits: 0 });
const significant = numbers({ maximumSignificantDigits: 3 });
const compact = numbers({ notation: "compact", maximumSignificantDigits: 3 });

function number(value, isShort) {
  const size = Math.abs(value);
  if (size >= 1000) return (isShort ? compact : whole)(value);
  return size && size < 1e-4 ? value.toExponential(1) : significant(value);
}

/** In the largest of the units that it reaches. */
function scaled(value, units) {
  const [size, name] = units.findLast(([each], index) => !index || Math.abs(value) >= each);
  return `${number(value / size)} ${name}`;
}

const iso = (seconds) => new Date(seconds * 1000).toISOString();
export const moment = (seconds) => iso(seconds).slice(0, 19).replace("T", " ");
export const clock = (seconds) => iso(seconds).slice(11, 19);
export const day = (seconds) =>
  new Date(seconds * 1000).toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
export const duration = (seconds) =>
  scaled(seconds, [
    [1, "s"],
    [60, "min"],
    [3600, "h"],
    [86_400, "d"],
  ]);

export function period(since, until = since) {
  const isOneDay = moment(since).slice(0, 10) === moment(until).slice(0, 10);
  return `${moment(since)}${until > since ? ` to ${isOneDay ? clock(until) : moment(until)}` : ""} UTC`;
}

const UNITS = {
  number,
  count: (value, isShort) => (Math.abs(value) < 1000 ? significant(value) : number(value, isShort)),
  share: (value) => `${value && Math.abs(value) < 0.001 ? number(100 * value) : (100 * value).toFixed(1)}%`,
  ratio: (value) => `${Math.abs(value) < 100 ? value.toFixed(2) : whole(value)}×`,
  per_second: (value, isShort) => `${number(value, isShort)}/s`,
  microseconds: (value) =>
    scaled(value, [
      [1, "µs"],
      [1e3, "ms"],
      [1e6, "s"],
    ]),
  seconds: (value) => (value && Math.abs(value) < 1 ? `${number(value * 1000)} ms` : duration(value)),
  time: moment,
};

export function show(value, unit, isShort = false) {
  if (value == null) return "–";
  return typeof value === "number" && unit in UNITS ? UNITS[unit](value, isShort) : String(value);
}

/** For an axis or a scale: short, and with no trailing zeros. */
export const tick = (value, unit) =>
  show(value, unit, true)
    .replace(/(\.\d*?)0+(?=[%×])/, "$1")
    .replace(/\.(?=[%×])/, "");
