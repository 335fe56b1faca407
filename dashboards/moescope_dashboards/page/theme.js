// Light or dark: as the system says, until the user says otherwise.

import { byId } from "./dom.js";

const KEY = "moescope.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement.style;

/** Some browsers refuse storage. The choice then lasts as long as the page. */
function stored(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

export function onThemeChange(redraw) {
  system.addEventListener("change", redraw);
  byId("theme").onclick = () => {
    const usual = system.matches ? "dark" : "light";
    const next = (root.colorScheme || usual) === "dark" ? "light" : "dark";
    root.colorScheme = next === usual ? "" : next;
    stored((storage) => storage.setItem(KEY, root.colorScheme));
    redraw();
  };
}

root.colorScheme = stored((storage) => storage.getItem(KEY)) ?? "";
