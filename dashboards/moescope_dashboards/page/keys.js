// Shortcuts, each of which presses something that is on the page, and the closing of menus.

import { byId } from "./dom.js";

const SHORTCUTS = { "[": "#earlier", "]": "#later", "-": "#wider", p: "#live", t: "#theme", "?": "#help summary" };

const openMenus = () => [...document.querySelectorAll(".menu[open]")];

function escape() {
  const [menu] = openMenus();
  if (!menu) return document.querySelector(".enlarged .enlarge")?.click();
  menu.open = false;
  menu.querySelector("summary").focus();
}

export function listenToKeys() {
  addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape") return escape();
    if (event.target.matches("select, input:not([type=checkbox])")) return;
    if (/^[1-9]$/.test(event.key)) byId("views").children[event.key - 1]?.click();
    if (event.key in SHORTCUTS) document.querySelector(SHORTCUTS[event.key]).click();
  });
  for (const type of ["pointerdown", "focusin"]) {
    addEventListener(type, ({ target }) => openMenus().forEach((menu) => (menu.open = menu.contains(target))));
  }
}
