// Numbers as the page shows them. An unknown value is a dash, never a zero.

const orDash = (format) => (value) => (value === null ? "–" : format(value));

export const count = (value) => value.toLocaleString("en-US");
export const percent = (value) => `${(100 * value).toFixed(1)}%`;
export const ratio = (value) => `${value.toFixed(2)}×`;
export const gate = orDash((value) => value.toFixed(3));
export const latency = orDash((us) => (us < 1000 ? `${us.toFixed(1)} µs` : `${(us / 1000).toFixed(2)} ms`));

export function age(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}
