// A refusal is shown under the control whose `data-field` matches the most of its field.

import { element } from "./dom.js";
import * as store from "./store.js";

const message = element("p", { id: "problem", role: "alert" });
let control = null;

export function clearProblem() {
  message.remove();
  control?.removeAttribute("aria-invalid");
  control?.removeAttribute("aria-errormessage");
}

export function showProblem(problem, otherwise = "job") {
  clearProblem();
  const parts = problem.field?.split(".") ?? [];
  if (parts[0] === "regions") store.select(store.draft.regions[parts[1]]?.id ?? store.selected);
  const names = [...parts.map((_, dropped) => parts.slice(0, parts.length - dropped).join(".")), otherwise, "job"];
  const anchors = [...document.querySelectorAll("[data-field]")].filter((node) => !node.closest("[hidden]"));
  const anchor = names.map((name) => anchors.find((node) => node.dataset.field === name)).find(Boolean);
  anchor.closest("details")?.setAttribute("open", "");
  message.textContent = problem.message;
  anchor.after(message);
  control = anchor.matches("input, textarea, select") ? anchor : anchor.querySelector("input, select");
  control?.setAttribute("aria-invalid", "true");
  control?.setAttribute("aria-errormessage", message.id);
  // Not while the user types elsewhere: the next keys would land in this control.
  if (!document.activeElement.matches("input, textarea")) control?.focus({ preventScroll: true });
  message.scrollIntoView({ block: "center" });
}

/** For a handler that calls the server. */
export function reporting(action, otherwise) {
  return async (...values) => {
    clearProblem();
    try {
      await action(...values);
    } catch (problem) {
      showProblem(problem, otherwise);
    }
  };
}

store.onChange((edited) => edited && clearProblem());
