// The canvas: drawing, moving, resizing and labelling regions, by pointer and by keyboard.

import { beginStroke } from "./brush.js";
import { byId, element, showRegions } from "./dom.js";
import { onDrag } from "./drag.js";
import { area, ARROWS, between, isLargeEnough, moved, resized } from "./geometry.js";
import { showMask } from "./masks.js";
import { COLOURS, outline, place } from "./outlines.js";
import * as store from "./store.js";

const EDGES = ["n", "e", "s", "w", "nw", "ne", "sw", "se"];
const TOOL_KEYS = { v: "select", r: "box", b: "brush", e: "rubber" };

const [canvas, handles, sketch, labelEditor] = ["canvas", "handles", "sketch", "label-editor"].map(byId);
const tool = byId("tools").elements.tool;
let labelling = null; // the id of the region whose label is being typed

export function startEditor() {
  handles.append(...EDGES.map((edges) => element("div", { dataset: { edges } })));
  store.onChange(render);
  onDrag(canvas, beginDrag);
  canvas.ondblclick = ({ target }) => tool.value === "select" && target.matches(".box") && editLabel(store.selected);
  canvas.onkeydown = onKey;
  labelEditor.oninput = () => store.changeRegion(labelling, { phrase: labelEditor.value }, labelEditor);
  labelEditor.onblur = () => document.hasFocus() && closeLabel();
}

/** Adding a region and typing its first label are one undo step. */
export function addRegion(fields) {
  const [id, offset] = [store.newId(), (store.draft.regions.length % 6) * 0.05];
  editLabel(id);
  store.addRegion({ id, phrase: "", box: moved([0.3, 0.3, 0.6, 0.6], offset, offset), ...fields }, labelEditor);
  labelEditor.scrollIntoView({ block: "nearest" });
}

export function duplicateRegion(id) {
  const region = store.regionById(id);
  const [dx, dy] = region.box.slice(2).map((end) => (end > 0.95 ? -0.05 : 0.05));
  const action = region.action === "keep" ? undefined : region.action; // the photo has no copy there to keep
  store.addRegion({ ...region, id: store.newId(), box: moved(region.box, dx, dy), action });
}

function render() {
  const { regions } = store.draft;
  const farthestFirst = regions.toSorted((a, b) => (a.layer || 0) - (b.layer || 0) || area(b.box) - area(a.box));
  showRegions(byId("regions"), regions, newOutline, (node, region, index) => {
    const { box, phrase, action } = region;
    place(node, box, action === "erase" ? "erase" : `${action === "keep" ? "keep " : ""}${phrase || "?"}`);
    showMask(node.firstChild, region);
    node.dataset.action = action ?? "draw";
    node.style.setProperty("--colour", COLOURS[index % COLOURS.length]);
    node.style.zIndex = farthestFirst.indexOf(region);
  });
  handles.hidden = store.selected === null;
  if (!handles.hidden) place(handles, store.regionById(store.selected).box);
  if (labelling !== null) showLabel();
}

function newOutline() {
  const node = outline();
  node.prepend(element("div", { className: "mask" }, element("div")));
  return node;
}

function beginDrag(event, start) {
  if (event.target === labelEditor) return null;
  // A finger that strays after drawing a box must not take the keyboard away from its empty label.
  if (event.pointerType === "touch" && labelling !== null && !labelEditor.value) event.preventDefault();
  else canvas.focus({ preventScroll: true });
  if (["brush", "rubber"].includes(tool.value)) return beginStroke(start, tool.value === "rubber", addRegion);
  const { edges } = event.target.dataset;
  const id = edges ? store.selected : event.target.closest(".outline")?.dataset.id;
  if (!id || tool.value === "box" || (event.shiftKey && !edges)) return beginSketch(start);

  const [{ box }, mayScroll, gesture] = [store.regionById(id), id !== store.selected, {}];
  store.select(id);
  return {
    mayScroll,
    move: (_, offset) => store.changeRegion(id, { box: edges ? resized(box, edges, ...offset) : moved(box, ...offset) }, gesture),
    cancel: () => store.cancelStep(gesture),
  };
}

function beginSketch(start) {
  let box = between(start, start);
  const cancel = () => (sketch.hidden = true);
  return {
    mayScroll: tool.value === "select",
    cancel,
    move(point) {
      box = between(start, point);
      place(sketch, box).hidden = false;
    },
    end() {
      cancel();
      if (!isLargeEnough(box)) return store.select(null);
      tool.value = "select";
      addRegion({ box });
    },
  };
}

function editLabel(id) {
  if (id === null) return;
  labelEditor.hidden = false;
  labelEditor.focus({ preventScroll: true });
  store.endStep();
  labelling = id;
  if (store.regionById(id)) showLabel();
  labelEditor.select();
}

function showLabel() {
  const region = store.regionById(labelling);
  if (!region) return finishLabel();
  if (labelEditor.value !== region.phrase) labelEditor.value = region.phrase;
  place(labelEditor, region.box);
}

function closeLabel() {
  labelling = null;
  labelEditor.hidden = true;
}

function finishLabel() {
  if (document.activeElement === labelEditor) canvas.focus({ preventScroll: true });
  closeLabel();
}

function onKey(event) {
  if (event.isComposing || event.ctrlKey || event.metaKey) return;
  const action = event.target === labelEditor ? labelAction(event) : canvasAction(event);
  if (!action) return;
  event.preventDefault();
  action();
}

function labelAction({ key }) {
  const revert = () => {
    store.cancelStep(labelEditor);
    finishLabel();
  };
  return { Enter: finishLabel, Escape: revert }[key];
}

function canvasAction({ key, shiftKey, altKey }) {
  const [id, { regions }, letter] = [store.selected, store.draft, key.toLowerCase()];
  const index = regions.findIndex((region) => region.id === id);
  if (key === "]" && regions.length) return () => store.select(regions[(index + 1) % regions.length].id);
  if (key === "[" && regions.length) return () => store.select(regions.at(Math.max(index, 0) - 1).id);
  if (altKey) return null; // some keyboards need it for the brackets
  if (letter === "n") return () => addRegion();
  if (letter in TOOL_KEYS) return () => (tool.value = TOOL_KEYS[letter]);
  if (id === null) return null;
  if (key in ARROWS) return () => nudge(id, ARROWS[key], shiftKey);
  if (letter === "d") return () => duplicateRegion(id);
  if (key === "Delete" || key === "Backspace") return () => store.removeRegion(id);
  return { Enter: () => editLabel(id), Escape: () => store.select(null) }[key];
}

function nudge(id, offset, resizing) {
  const { box } = store.regionById(id);
  if (resizing) store.changeRegion(id, { box: resized(box, "se", ...offset) }, `resize ${id}`);
  else store.changeRegion(id, { box: moved(box, ...offset) }, `move ${id}`);
}
