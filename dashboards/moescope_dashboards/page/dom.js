// Elements are built here and nowhere else, from nodes and text. No name is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);
export const percent = (share) => `${100 * share}%`;

/** Children that are null, undefined or false are left out. */
function assembled(element, style, children) {
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const el = (tag, { style = {}, ...properties } = {}, ...children) =>
  assembled(Object.assign(document.createElement(tag), properties), style, children);

export function svg(tag, { style = {}, ...attributes } = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return assembled(element, style, children);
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

/** The red, green and blue of a colour of the style sheet, as the present theme resolves it. */
export function channels(name) {
  probe.style.color = `var(--${name})`;
  return getComputedStyle(probe).color.match(/\d+/g).map(Number);
}
