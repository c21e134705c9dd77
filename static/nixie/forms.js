// What every form gets in the browser. The server's half is dashboard.web.middleware.Forms.
{
  const WAIT_BEFORE_A_RESEND = 10_000;

  // A page that answers a form takes the address of the form's page, so a refresh sends nothing.
  const { page, csrfCookie } = document.currentScript.dataset;
  if (page) history.replaceState(null, "", page);

  // Signing in again in another tab changes the CSRF token; forms here must follow it.
  const token = () => document.cookie.match(`(?:^|; )${csrfCookie}=([^;]+)`)?.[1];
  const tokenAtLoad = token();
  document.addEventListener("htmx:configRequest", ({ detail }) => {
    if (detail.verb === "post" && token()) detail.parameters.csrfmiddlewaretoken = token();
  });

  const sentAt = new Map();
  addEventListener("pageshow", () => sentAt.clear());
  document.addEventListener("submit", (event) => {
    const field = event.target.elements.csrfmiddlewaretoken;
    if (!field) return;
    if (Date.now() - sentAt.get(event.target) < WAIT_BEFORE_A_RESEND) return event.preventDefault();
    sentAt.set(event.target, Date.now());
    if (token() && token() !== tokenAtLoad) field.value = token();
  });

  // The second half of a double click may land on the page that the first half has loaded.
  document.addEventListener("click", (event) => {
    const button = event.target.closest("button, [type=submit]");
    if (event.detail > 1 && button?.form?.elements.csrfmiddlewaretoken) event.preventDefault();
  });

  // Enter would press a form's first button. Where the buttons are a choice, a person makes it.
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.target.matches("input:not([type=submit], [type=file])")) return;
    const form = event.target.form;
    if (!form?.elements.csrfmiddlewaretoken) return;
    if (form.querySelectorAll("button:not([type=button])").length > 1) event.preventDefault();
  });
}
