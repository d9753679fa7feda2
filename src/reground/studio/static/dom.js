// Elements are built here and never from HTML strings, so what users type stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

/** Leaves a field alone while it is being typed in. */
export function showValue(input, value) {
  if (input !== document.activeElement) input.value = value ?? "";
}

export function clearProblems() {
  for (const node of document.querySelectorAll(".problem")) node.textContent = "";
}

/** Beside the thing that caused it, or else at `otherwise`. */
export function showProblem({ message, place }, otherwise = "job") {
  const at = (name) => [...document.querySelectorAll(".problem")].find((node) => node.dataset.place === name);
  const node = at(place) ?? at(otherwise);
  node.textContent = message;
  node.scrollIntoView({ block: "center" });
}

let toastTimer;
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 3500);
}
