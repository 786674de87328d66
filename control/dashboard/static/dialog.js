// Every action is confirmed in a dialog, which names what it acts on and asks why.

import { h, show } from "./dom.js";

const TOAST_SECONDS = 8;
const dialog = document.querySelector("dialog");
let toastTimer;

export function field(label, name, { help, lines, ...attributes } = {}) {
  const input = lines
    ? h("textarea", { name, rows: lines, spellcheck: "false", ...attributes })
    : h("input", { name, autocomplete: "off", ...attributes });
  return h("label", label, input, help && h("small", help));
}

export const choice = (label, name, attributes) =>
  h("label.choice", h("input", { name, ...attributes }), h("span", label));
export const reason = (required = false) =>
  field(required ? "Reason" : "Reason (optional)", "reason", { required, maxlength: 2000 });

/** `act` is called with the form's values, and returns the message to show: a string, or {text, tone}. */
export function ask({ title, text, fields = [reason()], verb, style = "primary", act }) {
  const problem = h("p.note.bad", { role: "alert", hidden: true });
  const submit = h(`button.${style}`, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    try {
      toast(await act(Object.fromEntries(new FormData(form))));
      if (form.isConnected) dialog.close();
    } catch (error) {
      Object.assign(problem, { textContent: error.message, hidden: false });
      if (!form.isConnected || !dialog.open) toast({ text: error.message, tone: "bad" });
    }
    submit.ariaDisabled = null;
    dispatchEvent(new Event("acted"));
  };
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "dialog-title" }, title),
    h("p.muted", text),
    fields,
    problem,
    h("div.actions", back, submit),
  );
  dialog.replaceChildren(form);
  dialog.showModal();
}

// The button that opened the dialog may be gone. Keep the focus from jumping to the top of the page.
dialog.addEventListener("close", () => {
  if (!document.activeElement.closest("main")) document.querySelector("main").focus({ preventScroll: true });
});

/** A message of success disappears by itself. Any other stays until it is dismissed. */
export function toast(message) {
  const { text, tone } = typeof message === "string" ? { text: message, tone: "good" } : message;
  const place = document.querySelector("#toast");
  clearTimeout(toastTimer);
  show(place, h(`div.note.${tone}`, h("span", text), h("button.quiet", { onclick: () => show(place) }, "Dismiss")));
  if (tone === "good") toastTimer = setTimeout(() => show(place), TOAST_SECONDS * 1000);
}
