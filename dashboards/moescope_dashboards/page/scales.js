// The colours of a heatmap.
//
// A scale has `colours`, evenly spaced; `place`, which takes a value to between 0 and 1; and evenly spaced `ticks`.

import { extent, roundStep } from "./axes.js";
import { channels, el } from "./dom.js";
import * as format from "./format.js";

const DIVERGING = ["cold", "cool", "even", "warm", "hot"];
const SEQUENTIAL = ["least", "low", "middle", "high", "most"];
const MAX_DOUBLINGS = 3; // or one extreme expert would wash out all the others
const SHADES = 128; // more than the eye tells apart
const LEAST_SPREAD = 1.5; // or noise would look like a pattern

/** Half and double are equally far from even. */
function ratioScale(high) {
  const needed = Math.ceil(Math.log2(Math.max(high, 2)));
  const reach = Math.min(needed, MAX_DOUBLINGS);
  const text = (ratio) => (ratio < 1 ? `1/${1 / ratio}` : `${ratio}×`);
  const ticks = Array.from({ length: 2 * reach + 1 }, (_, index) => text(2 ** (index - reach)));
  ticks[0] = `≤ ${ticks[0]}`;
  if (needed > reach) ticks.push(`≥ ${ticks.pop()}`);
  return { colours: DIVERGING, ticks, place: (value) => 0.5 + Math.log2(Math.max(0, value)) / reach / 2 };
}

/** A request's busiest expert may have a hundred times the picks of the others, which must still show. */
function countScale(high) {
  const middle = Math.ceil(Math.sqrt(Math.max(high, 4)));
  const ticks = [0, 1, middle, middle ** 2].map((value) => format.tick(value, "count"));
  const place = (value) => value && (1 + Math.log(value) / Math.log(middle)) / 3;
  return { colours: SEQUENTIAL, ticks, place };
}

/** The ends are rounded outwards. */
function linearScale(colours, least, greatest, unit) {
  const step = 2 * roundStep((greatest - least) / 25);
  const [low, high] = [Math.floor(least / step) * step, Math.ceil(greatest / step) * step];
  const ticks = [low, (low + high) / 2, high].map((value) => format.tick(value, unit));
  return { colours, ticks, place: (value) => (value - low) / (high - low) };
}

export function scaleOf({ unit, midpoint }, values) {
  const known = values.filter((value) => value !== null);
  const [low, high] = known.length ? extent(known) : [0, 0];
  if (unit === "count") return countScale(high);
  const isRatio = unit === "ratio" && midpoint === 1;
  // Among experts chosen for being hot, even is no landmark, and all would be one colour.
  const isMostlyHot = isRatio && known.filter((value) => value > 2).length > known.length / 2;
  if (isRatio && !isMostlyHot) return ratioScale(high);
  if (isMostlyHot || (midpoint === null && low >= 0))
    return linearScale(SEQUENTIAL, low, Math.max(high, low * LEAST_SPREAD) || 1, unit);
  const middle = midpoint ?? 0;
  const reach = Math.max(high - middle, middle - low) || 1;
  return linearScale(DIVERGING, middle - reach, middle + reach, unit);
}

/** Gives a value's `colour`, the `ink` that can be read on it, and its `level`, which rises with the value. */
export function shader({ colours, place }) {
  const stops = colours.map(channels);
  const shades = Array.from({ length: SHADES + 1 }, (_, level) => {
    const at = (level / SHADES) * (stops.length - 1);
    const [from, to] = [stops[Math.floor(at)], stops[Math.ceil(at)]];
    const [red, green, blue] = from.map((channel, index) => Math.round(channel + (at % 1) * (to[index] - channel)));
    const isLight = 0.3 * red + 0.59 * green + 0.11 * blue > 140;
    return { level, colour: `rgb(${red} ${green} ${blue})`, ink: isLight ? "black" : "white" };
  });
  return (value) => shades[Math.round(SHADES * Math.min(1, Math.max(0, place(value))))];
}

export function scaleKey({ colours, ticks }) {
  const background = `linear-gradient(to right, ${colours.map((name) => `var(--${name})`)})`;
  const style = { "--ticks": ticks.length };
  return el(
    "div",
    { className: "scale", style },
    el("i", { style: { background } }),
    ticks.map((text) => el("span", {}, text)),
  );
}
