// A labelled box over a picture, on the canvas and on a result alike.

import { element } from "./dom.js";

export const COLOURS = ["#56b4e9", "#e69f00", "#2fc39b", "#cc79a7", "#d9c934", "#ee7733"];

export function outline(box = element("div")) {
  box.classList.add("box");
  return element("div", { className: "outline" }, box, element("div", { className: "tag", ariaHidden: true }, element("span")));
}

export function place(node, box, label) {
  ["x0", "y0", "x1", "y1"].forEach((name, at) => node.style.setProperty(`--${name}`, `${box[at] * 100}%`));
  if (label !== undefined) node.querySelector(".tag span").textContent = label;
  return node;
}
