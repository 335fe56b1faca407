// All that the user has chosen lives in the URL, so any view can be linked to, and Back undoes any choice.

export const RANGE = ["since", "until", "last_s"];

export const chosen = () => new URLSearchParams(location.search);

/** A link to this page with some parameters changed. A list repeats its parameter, and null removes it. */
export function href(changes) {
  const parameters = chosen();
  for (const [name, value] of Object.entries(changes)) {
    parameters.delete(name);
    for (const each of [value ?? []].flat()) parameters.append(name, each);
  }
  return `?${parameters}`;
}

/** The changes that replace the range. */
export const range = (parts) => ({ since: null, until: null, last_s: null, ...parts });
export const between = (since, until) => range({ since: Math.max(0, Math.floor(since)), until: Math.ceil(until) });

export function visit(link) {
  if (link === location.search) return;
  history.pushState(null, "", link);
  dispatchEvent(new PopStateEvent("popstate"));
}

export const go = (changes) => visit(href(changes));

/** Where a panel's link leads from one of its rows, or with no row, from its title. */
export function drillDown(link, row) {
  if (!link) return null;
  const known = Object.entries(link.sets).filter(([, column]) => row?.[column] != null);
  const sets = Object.fromEntries(known.map(([filter, column]) => [filter, row[column]]));
  const isHere = link.dashboard === document.body.dataset.view;
  return isHere && !known.length ? null : href({ view: link.dashboard, panel: null, ...sets });
}

// Links are real ones, which open in a new tab as usual. A plain click stays in the page.
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  visit(link.getAttribute("href"));
});
