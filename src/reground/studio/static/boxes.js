// The list of boxes: the canvas's content as form fields.

import { byId, element, showValue } from "./dom.js";
import { addBox, COLOURS } from "./editor.js";
import * as store from "./store.js";

const CORNERS = ["left", "top", "right", "bottom"];
const list = byId("box-list");

export function startBoxList() {
  store.onChange(render);
  byId("add-box").onclick = () => addBox();
}

function render() {
  const { regions } = store.draft;
  if (list.children.length !== regions.length) list.replaceChildren(...regions.map((_, index) => row(index)));
  regions.forEach(({ phrase, box }, index) => {
    const item = list.children[index];
    item.classList.toggle("selected", index === store.selected);
    const values = [phrase, ...box.map((corner) => Number(corner.toFixed(3)))];
    item.querySelectorAll("input").forEach((input, at) => showValue(input, values[at]));
  });
}

function row(index) {
  const name = `Box ${index + 1}`;
  const dot = element("span", { className: "dot" });
  dot.style.background = COLOURS[index % COLOURS.length];
  const problem = element("p", { className: "problem", role: "alert" });
  problem.dataset.place = `regions.${index}`;
  const phrase = element("input", {
    className: "phrase",
    ariaLabel: name,
    placeholder: "What goes here?",
    onfocus: () => store.select(index),
    oninput: () => store.changeRegion(index, { phrase: phrase.value }, `phrase ${index}`),
  });
  const corners = CORNERS.map((corner, at) =>
    element("input", {
      type: "number",
      step: 0.01,
      title: corner,
      ariaLabel: `${name} ${corner}`,
      oninput: ({ target }) => {
        const box = store.draft.regions[index].box.with(at, Number(target.value));
        store.changeRegion(index, { box }, `corner ${index} ${at}`);
      },
    }),
  );
  const button = (text, verb, onclick) =>
    element("button", { className: "quiet", title: verb, ariaLabel: `${verb} box ${index + 1}`, onclick }, text);
  return element(
    "li",
    {},
    dot,
    phrase,
    button("Copy", "Duplicate", () => store.duplicateRegion(index)),
    button("✕", "Delete", () => store.removeRegion(index)),
    element("div", { className: "corners" }, ...corners),
    problem,
  );
}
