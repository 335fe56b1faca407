// An axis has a `range`, a `title`, and `ticks(pixels)`, which gives as many [position, text] as fit.

import * as format from "./format.js";
import { between, go } from "./state.js";

export const CHARACTER_PX = 6.8;
export const LINE_PX = 13;
const DAY_S = 86_400;
const TIME_STEPS_S = [1, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200].concat(
  [1, 2, 7, 14, 30, 60, 180, 365, 3650].map((days) => days * DAY_S),
);
const SHORTEST_ZOOM_S = 30;
const LONGEST_LABEL = 22;

/** How far along an axis a position is, from 0 to 1. */
export const along = ({ range: [start, end] }, position) => (position - start) / (end - start);

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step || 0);
}

/** The least of 1, 2, 5, 10, 20 and so on that reaches the value. */
export function roundStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value);
}

/** The least and greatest of the known values. Math.max cannot take as many arguments as a heatmap has cells. */
export function extent(values) {
  return values.reduce(
    ([low, high], value) => (value === null ? [low, high] : [Math.min(low, value), Math.max(high, value)]),
    [Infinity, -Infinity],
  );
}

/** Dragging along it changes the range of the whole page. */
export function timeAxis({ since, until }) {
  const ticks = (pixels) => {
    const step = TIME_STEPS_S.find((each) => ((until - since) / each) * 68 <= pixels) ?? TIME_STEPS_S.at(-1);
    const text = (at) => {
      if (step >= 180 * DAY_S) return format.moment(at).slice(0, 7);
      return at % DAY_S ? format.clock(at).slice(0, step < 60 ? 8 : 5) : format.day(at);
    };
    return multiples(step, since, until).map((at) => [at, text(at)]);
  };
  const zoom = (from, to) => go(between(from, Math.max(to, from + SHORTEST_ZOOM_S)));
  return { range: [since, until], ticks, zoom, isTime: true };
}

/** An amount starts at zero. A score, such as a balance near 1, may start higher, but a small change stays small. */
export function valueAxis(values, unit, isScore = false) {
  const [least, greatest] = extent(isScore ? [extent([0, ...values])[1] * 0.8, ...values] : [0, ...values]);
  const low = least > greatest / 2 ? least : Math.min(0, least);
  const high = Math.max(0, greatest) > low ? Math.max(0, greatest) : 1;
  const margin = 0.06 * (high - low);
  const range = [low && low - margin, high + margin];
  const ticks = (pixels) => {
    const size = unit === "seconds" ? format.secondsInUnit(high / 2) : 1;
    const step = size * roundStep((high - low) / size / Math.max(3, pixels / 28));
    const positions = multiples(unit === "count" ? Math.max(1, step) : step, ...range);
    return positions.map((at) => [at, format.tick(at, unit)]);
  };
  return { range, ticks, hasGrid: true };
}

/** Label `i` is at position `i`. A vertical one runs from the top. */
export function labelAxis(labels, title, { isVertical = false, shown = [0, labels.length - 1] } = {}) {
  const short = labels.map((label) =>
    label.length > LONGEST_LABEL ? `${label.slice(0, 8)}…${label.slice(9 - LONGEST_LABEL)}` : label,
  );
  const labelPx = isVertical ? LINE_PX : 14 + CHARACTER_PX * extent(short.map((label) => label.length))[1];
  const [first, last] = shown;
  const ticks = (pixels) => {
    const every = 2 ** Math.max(0, Math.ceil(Math.log2(((last - first + 1) * labelPx) / pixels)));
    return multiples(every, first, last).map((index) => [index, short[index]]);
  };
  const range = [first - 0.5, last + 0.5];
  return { range: isVertical ? range.reverse() : range, ticks, title };
}
