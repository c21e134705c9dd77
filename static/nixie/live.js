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

let pressed = false; // a swap between press and release would swallow the click
document.addEventListener("pointerdown", () => (pressed = true));
for (const name of ["pointerup", "pointercancel"]) document.addEventListener(name, () => (pressed = false));

document.addEventListener("htmx:oobBeforeSwap", (event) => {
  const old = event.detail.target;
  const fresh = event.detail.fragment.firstElementChild;
  const selection = getSelection();
  const focus = document.activeElement;
  const busy =
    pressed ||
    old.querySelector("[name=ids]:checked") || // rows must not move under a selection
    (!selection.isCollapsed && selection.containsNode(old, true)) ||
    (old.contains(focus) && !(focus.id && fresh.querySelector(`#${CSS.escape(focus.id)}`)) && focus.matches(":focus-visible"));
  event.detail.shouldSwap = "state" in old.dataset ? old.dataset.state !== fresh.dataset.state : !busy;
  for (const details of old.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
  }
});

// Signing in again in another tab changes the CSRF token; forms here must follow it.
function token() {
  return document.cookie.match(/(?:^|; )csrftoken=([^;]+)/)?.[1];
}
document.addEventListener("submit", (event) => {
  const field = event.target.elements.csrfmiddlewaretoken;
  if (field) field.value = token() ?? field.value;
});
document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.verb === "post" && token()) detail.parameters.csrfmiddlewaretoken = token();
});
