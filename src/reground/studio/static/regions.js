// The regions as form fields: a row for each label, and under the list the details of the selected one.
// The details have a fixed place, so that selecting a row moves no row from under the pointer.

import { byId, element, quietButton, showRegions } from "./dom.js";
import { addRegion, duplicateRegion } from "./editor.js";
import { bindField } from "./fields.js";
import { COLOURS } from "./outlines.js";
import * as store from "./store.js";

const list = byId("box-list");
const phraseShowers = new WeakMap();
const current = () => store.regionById(store.selected);
const set = (fields, gesture) => store.changeRegion(store.selected, fields, gesture);

export function startRegionList() {
  byId("add-box").onclick = () => addRegion();
  store.onChange(() => showRegions(list, store.draft.regions, newRow, showRow));
  startDetails();
}

function newRow(id) {
  const phrase = element("input", { className: "phrase", onfocus: () => store.select(id) });
  const remove = () => {
    const neighbour = row.nextElementSibling ?? row.previousElementSibling;
    store.removeRegion(id);
    (neighbour?.querySelector(".remove") ?? byId("add-box")).focus();
  };
  const row = element(
    "li",
    {},
    element("span", { className: "dot" }),
    phrase,
    quietButton("Copy", () => duplicateRegion(id)),
    // The next row slides under the pointer, and the second click of a double-click would delete it too.
    quietButton("✕", ({ detail }) => detail < 2 && remove(), { className: "quiet remove" }),
  );
  phraseShowers.set(row, bindField(phrase, (text, gesture) => store.changeRegion(id, { phrase: text }, gesture)));
  return row;
}

function showRow(row, region, index) {
  const [dot, phrase, copy, remove] = row.querySelectorAll(".dot, input, button");
  row.classList.toggle("selected", region.id === store.selected);
  dot.style.background = COLOURS[index % COLOURS.length];
  phraseShowers.get(row)(region.phrase);
  phrase.placeholder = region.action === "erase" ? "Erased" : "What goes here?";
  phrase.dataset.field = `regions.${index}`;
  phrase.ariaLabel = `Box ${index + 1}`;
  copy.ariaLabel = `Copy box ${index + 1}`;
  remove.ariaLabel = remove.title = `Delete box ${index + 1}`;
}

function startDetails() {
  const details = byId("details");
  const corners = [...byId("corners").querySelectorAll("input")].map((input, at) =>
    bindField(input, (text, gesture) => text && set({ box: current().box.with(at, Number(text)) }, gesture)),
  );
  const [layer, weight] = ["layer", "weight"].map((name) =>
    bindField(byId(name), (text, gesture) => set({ [name]: text ? Number(text) : undefined }, gesture)),
  );
  byId("action").onchange = ({ target }) => set({ action: target.value === "draw" ? undefined : target.value });
  byId("remove-mask").onclick = () => {
    byId("layer").focus();
    set({ mask: undefined });
  };
  store.onChange(() => {
    const region = current();
    details.hidden = !region;
    if (!region) return;
    const index = store.draft.regions.indexOf(region);
    details.querySelector("legend").textContent = `Box ${index + 1}`;
    for (const node of details.querySelectorAll("[data-key]")) node.dataset.field = `regions.${index}.${node.dataset.key}`;
    corners.forEach((show, at) => show(Number(region.box[at].toFixed(3))));
    layer(region.layer);
    weight(region.weight);
    byId("action").value = region.action ?? "draw";
    byId("action").parentNode.hidden = !store.draft.source_image && !region.action;
    byId("remove-mask").hidden = !region.mask;
  });
}
