// Live refresh that leaves alone whatever a person is in the middle of, and failures that show.

const trouble = document.getElementById("trouble");
let troubled = null; // the element whose request failed; only its own success clears the notice

function report(event, text, signIn = false) {
  troubled = event.detail.elt;
  trouble.querySelector("span").textContent = text;
  trouble.querySelector("a").hidden = !signIn;
  trouble.hidden = false;
}

document.addEventListener("htmx:responseError", (event) => {
  const { status, responseText } = event.detail.xhr;
  const plain = event.detail.xhr.getResponseHeader("Content-Type")?.startsWith("text/plain");
  if (status === 401) report(event, "Your sign-in has expired, so this page is no longer live.", true);
  else report(event, `This page may be out of date. ${plain ? responseText : `The server answered ${status}.`}`);
});
for (const name of ["htmx:sendError", "htmx:timeout"]) {
  document.addEventListener(name, (event) => report(event, "Nixie did not answer, so this page may be out of date."));
}
document.addEventListener("htmx:afterRequest", (event) => {
  if (event.detail.successful && event.detail.elt === troubled) trouble.hidden = true;
});

document.addEventListener("htmx:beforeRequest", (event) => {
  if (document.hidden && event.detail.elt.matches("[data-poll]")) event.preventDefault();
});

// A swap between press and release would swallow the click. A release may never come, as after a right click.
const LONGEST_PRESS = 2000;
let pressedAt = -Infinity;
document.addEventListener("pointerdown", () => (pressedAt = performance.now()));
for (const name of ["pointerup", "pointercancel"]) document.addEventListener(name, () => (pressedAt = -Infinity));

const TYPED_IN = "textarea, select, input:not([type=checkbox], [type=radio])";
const held = document.getElementById("held");
const heldParts = new Set(); // the ids of the parts that have news and wait to show it

function isInUse(part) {
  const selection = getSelection();
  const hasSelectedText = !selection.isCollapsed && selection.containsNode(part, true);
  const hasTicks = part.querySelector("[name=ids]:checked"); // rows must not move under a selection
  const isTypedIn = part.contains(document.activeElement) && document.activeElement.matches(TYPED_IN);
  return Boolean(hasSelectedText || hasTicks || isTypedIn);
}

// htmx gives the focus back to the element with the same id, so one without an id is lent one.
const LENT = "focus-";
function keepFocus(old, fresh) {
  const focus = document.activeElement;
  if (!old.contains(focus) || (focus.id && !focus.id.startsWith(LENT))) return;
  const alike = (part) =>
    [...part.querySelectorAll(focus.tagName)].filter((other) => target(other) === target(focus));
  const twin = alike(fresh)[alike(old).indexOf(focus)];
  if (twin && !twin.id) focus.id = twin.id = LENT + Date.now();
}

// What a link or a control leads to.
function target(element) {
  return element.getAttribute("href") ?? element.getAttribute("value");
}

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.target.querySelector("button:active")) detail.shouldSwap = false; // the click is about to send the form
});

document.addEventListener("htmx:oobBeforeSwap", (event) => {
  const old = event.detail.target;
  const fresh = event.detail.fragment.firstElementChild;
  for (const details of old.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
  }
  if ("state" in old.dataset) {
    event.detail.shouldSwap = old.dataset.state !== fresh.dataset.state;
    return;
  }
  const inUse = isInUse(old);
  if (inUse && old.textContent !== fresh.textContent) heldParts.add(old.id);
  else heldParts.delete(old.id);
  held.hidden = !heldParts.size;
  event.detail.shouldSwap = !inUse && performance.now() - pressedAt > LONGEST_PRESS;
  if (event.detail.shouldSwap) keepFocus(old, fresh);
});
