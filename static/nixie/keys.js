// Keys and row selection. No key submits anything.

const searchPage = document.currentScript.dataset.search;
const ticks = () => [...document.querySelectorAll("[name=ids]")];

function countTicks() {
  const ticked = ticks().filter((tick) => tick.checked).length;
  document.querySelector("[data-ticked]")?.replaceChildren(ticked);
}
addEventListener("pageshow", countTicks);

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-tick-all]")) {
    ticks().forEach((tick) => (tick.checked = target.checked));
    ticks()[0]?.dispatchEvent(new Event("input", { bubbles: true }));
  }
  countTicks();
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-show-keys]")) KEYS["?"]();
});

const currentRow = () => document.activeElement.closest("[data-row]");

// The cursor is the focus itself, so Enter opens the row and screen readers follow.
function move(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const at = Math.min(Math.max(rows.indexOf(currentRow()) + by, 0), rows.length - 1);
  rows[at]?.querySelector(".open").focus({ focusVisible: true });
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  x: () => currentRow()?.querySelector("[name=ids]")?.click(),
  "/": () => {
    const search = document.querySelector("[type=search]");
    if (search) search.focus();
    else if (!document.querySelector("[data-edited]")) location.assign(searchPage);
  },
  "?": () => document.getElementById("keys").showModal(),
};

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[name=ids], [data-tick-all]")) {
    event.preventDefault(); // it would submit the selection
    currentRow()?.querySelector(".open").click();
  }
  const typing = event.target.matches("textarea, select, input:not([type=checkbox], [type=radio])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});
