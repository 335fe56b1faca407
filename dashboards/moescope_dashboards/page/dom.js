// Elements are built here and nowhere else, from nodes and text. No name is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);
export const percent = (share) => `${100 * share}%`;

/** Children that are null, undefined or false are left out. */
export function el(tag, { style = {}, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** Replaces the children only if they differ, and keeps the keyboard's place among them. */
export function fill(parent, ...children) {
  const fresh = el("div", {}, ...children);
  const old = parent.childNodes;
  if (old.length === fresh.childNodes.length && [...old].every((node, i) => node.isEqualNode(fresh.childNodes[i])))
    return;
  const controls = () => [...parent.querySelectorAll("a, button, input")];
  const focused = controls().indexOf(document.activeElement);
  parent.replaceChildren(...fresh.childNodes);
  controls()[focused]?.focus({ preventScroll: true });
}

const probe = document.body.appendChild(el("i", { hidden: true }));

/** A colour of the style sheet, as the present theme resolves it. */
export function colour(name) {
  probe.style.color = `var(--${name})`;
  return getComputedStyle(probe).color;
}

/** The same, thinned with the colour of a card. */
export function tint(name, strength) {
  const [own, card] = [name, "card"].map((each) => colour(each).match(/\d+/g));
  return `rgb(${own.map((channel, index) => Math.round(strength * channel + (1 - strength) * card[index]))})`;
}
