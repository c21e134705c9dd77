// Keeps what was typed or chosen in a form, in this tab, until that form has gone through.
// A draft holds, for each field that was changed, its value and the one that the page came with.
{
  const KEPT_FOR = 3600_000;
  const SENT = "form sent";
  const { user, root } = document.currentScript.dataset;
  const notice = document.getElementById("drafts");

  const isKept = (form) => form?.elements?.csrfmiddlewaretoken !== undefined;
  const isTick = (field) => field.matches("[type=checkbox], [type=radio]");
  const nameOf = (field) => (isTick(field) ? `${field.name}=${field.value}` : field.name);
  const valueOf = (field) => (isTick(field) ? field.checked : field.value);

  function fieldsOf(form) {
    const editable = "textarea, select, input:not([type=hidden], [type=password], [type=file], [data-private])";
    return [...form.elements].filter((field) => field.name && field.matches(editable) && !field.matches(":disabled"));
  }

  function defaultOf(field) {
    if (isTick(field)) return field.defaultChecked;
    if (field.matches("select")) return (field.querySelector("[selected]") ?? field.options[0])?.value;
    return field.defaultValue;
  }

  function keyOf(form) {
    const target = form.getAttribute("action")?.split("?")[0];
    const about = form.elements.step_id?.value; // a verdict on one step says nothing of the next
    return JSON.stringify([user, location.pathname, target, form.getAttribute("aria-label"), about]);
  }

  function draftOf(form) {
    const draft = JSON.parse(sessionStorage.getItem(keyOf(form)));
    return draft && Date.now() - draft.at < KEPT_FOR ? draft.fields : {};
  }

  function save(form) {
    const earlier = draftOf(form); // a refused form comes back with what was typed as its defaults
    const fields = {};
    for (const field of fieldsOf(form)) {
      const original = earlier[nameOf(field)]?.original ?? defaultOf(field);
      if (valueOf(field) !== original) fields[nameOf(field)] = { original, value: valueOf(field) };
    }
    form.toggleAttribute("data-edited", Object.keys(fields).length > 0);
    try {
      sessionStorage.setItem(keyOf(form), JSON.stringify({ at: Date.now(), fields }));
    } catch {
      sessionStorage.removeItem(keyOf(form)); // too large to keep, and an older draft would mislead
    }
  }

  // A field that someone else has changed meanwhile is left as they made it.
  function restore(form) {
    const draft = draftOf(form);
    const restored = fieldsOf(form).filter((field) => valueOf(field) === draft[nameOf(field)]?.original);
    for (const field of restored) {
      field[isTick(field) ? "checked" : "value"] = draft[nameOf(field)].value;
      reveal(field);
    }
    for (const field of restored) {
      for (const name of ["input", "change"]) field.dispatchEvent(new Event(name, { bubbles: true }));
    }
    return restored.length > 0;
  }

  function reveal(element) {
    const details = element.parentElement.closest("details");
    if (!details) return;
    details.open = true;
    reveal(details);
  }

  if (/(^|; )form_done=/.test(document.cookie)) {
    sessionStorage.removeItem(sessionStorage.getItem(SENT));
    document.cookie = `form_done=; max-age=0; path=${root}`;
  }
  sessionStorage.removeItem(SENT);

  const forms = () => [...document.forms].filter(isKept);
  addEventListener("pageshow", () => (notice.hidden = !forms().map(restore).includes(true)));
  document.addEventListener("htmx:oobAfterSwap", ({ target }) => {
    forms().filter((form) => target.contains(form)).forEach(restore);
  });

  for (const name of ["input", "change"]) {
    document.addEventListener(name, ({ target }) => isKept(target.form) && save(target.form));
  }
  document.addEventListener("submit", ({ target }) => {
    if (target.matches("[data-sign-out]")) return sessionStorage.clear();
    if (!isKept(target)) return;
    save(target);
    sessionStorage.setItem(SENT, keyOf(target));
  });
  notice.querySelector("button").addEventListener("click", () => {
    for (const form of forms()) sessionStorage.removeItem(keyOf(form));
    location.reload();
  });
}
