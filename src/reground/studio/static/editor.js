// The canvas: drawing, moving, resizing and labelling boxes, by pointer and by keyboard.

import { byId } from "./dom.js";
import * as store from "./store.js";

export const COLOURS = ["#56b4e9", "#e69f00", "#2fc39b", "#cc79a7", "#d9c934", "#ee7733"];
const LEAST_SIDE = 0.02;
const MARGIN = 12;
const BY_TOUCH = matchMedia("(pointer: coarse)").matches;
const ARROWS = { ArrowLeft: [-0.01, 0], ArrowRight: [0.01, 0], ArrowUp: [0, -0.01], ArrowDown: [0, 0.01] };

const canvas = byId("canvas");
const labelEditor = byId("label-editor");
const stage = new Konva.Stage({ container: "stage" });
const boxes = new Konva.Group();
const sketch = new Konva.Rect({ stroke: "#4f6bed", dash: [6, 4], fill: "#4f6bed22", visible: false, listening: false });
const handles = new Konva.Transformer({
  rotateEnabled: false,
  flipEnabled: false,
  keepRatio: false,
  ignoreStroke: true,
  borderEnabled: false,
  anchorSize: BY_TOUCH ? 16 : 9,
  ...(BY_TOUCH && { enabledAnchors: ["top-right", "bottom-left", "bottom-right"] }), // the label has the fourth corner
  anchorCornerRadius: 2,
  anchorStroke: "#4f6bed",
});
stage.add(new Konva.Layer().add(boxes, sketch, handles));

const photo = new Image();
let shownPhoto;
let sketchStart = null;

export function startEditor() {
  store.onChange(render);
  new ResizeObserver(() => store.draft && render()).observe(byId("well"));
  photo.onload = render;
  stage.on("pointerdown", beginSketch);
  addEventListener("pointermove", continueSketch);
  addEventListener("pointerup", endSketch);
  canvas.addEventListener("keydown", onKey);
  labelEditor.oninput = () => store.changeRegion(store.selected, { phrase: labelEditor.value }, `phrase ${store.selected}`);
  labelEditor.onblur = () => (labelEditor.hidden = true);
}

export function addBox(box) {
  const offset = (store.draft.regions.length % 6) * 0.05;
  store.addRegion({ phrase: "", box: box ?? store.moved([0.3, 0.3, 0.6, 0.6], offset, offset) });
  editLabel();
}

function render() {
  fit();
  const { regions } = store.draft;
  // Shapes are reused, so that one survives being selected in the middle of a drag.
  while (boxes.children.length > regions.length) shapeOf(boxes.children.length - 1).destroy();
  while (boxes.children.length < regions.length) addShape(boxes.children.length);
  regions.forEach((region, index) => place(shapeOf(index), region));
  const area = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
  const largestFirst = [...regions.keys()].sort((a, b) => area(regions[b]) - area(regions[a]));
  for (const index of largestFirst) shapeOf(index).moveToTop();
  handles.nodes(store.selected === null ? [] : [shapeOf(store.selected).findOne("Rect")]);
}

const shapeOf = (index) => boxes.children.find((group) => group.getAttr("region") === index);

function fit() {
  const { source_image: source, canvas: size } = store.draft;
  if (source !== shownPhoto) {
    shownPhoto = source;
    canvas.style.backgroundImage = source ? `url("${source}")` : "";
    if (source) photo.src = source;
  }
  canvas.classList.toggle("blank", !source);
  const [across, down] = source && photo.width ? [photo.width, photo.height] : (size ?? [1, 1]);
  const { clientWidth, clientHeight } = byId("well");
  const scale = Math.min((clientWidth - 2 * MARGIN) / across, (clientHeight - 2 * MARGIN) / down);
  const [width, height] = [across, down].map((side) => Math.max(1, Math.floor(side * scale)));
  if (width !== stage.width() || height !== stage.height()) stage.size({ width, height });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
}

function addShape(index) {
  const colour = COLOURS[index % COLOURS.length];
  const rect = new Konva.Rect({ stroke: colour, strokeWidth: 2, strokeScaleEnabled: false, fill: `${colour}26`, draggable: true });
  const text = new Konva.Text({ fontSize: 13, fontFamily: "system-ui, sans-serif", padding: 5, fill: "#10131a" });
  const label = new Konva.Label({ listening: false }).add(new Konva.Tag({ fill: colour }), text);
  boxes.add(new Konva.Group({ region: index }).add(rect, label));

  rect.dragBoundFunc(({ x, y }) => ({
    x: store.clamp(x, 0, stage.width() - rect.width()),
    y: store.clamp(y, 0, stage.height() - rect.height()),
  }));
  rect.on("pointerdown", () => store.select(index));
  rect.on("pointerdblclick", editLabel);
  rect.on("pointerenter", () => (canvas.style.cursor = "move"));
  rect.on("pointerleave", () => (canvas.style.cursor = ""));
  rect.on("dragmove transform", () => label.position(rect.position()));
  rect.on("dragend transformend", () => {
    const box = boxOf(rect);
    if (isLargeEnough(box)) store.changeRegion(index, { box });
    else render();
  });
}

function place(group, { phrase, box: [x0, y0, x1, y1], mask }) {
  const [width, height] = [stage.width(), stage.height()];
  const corner = { x: x0 * width, y: y0 * height };
  const size = { width: (x1 - x0) * width, height: (y1 - y0) * height };
  group.findOne("Rect").setAttrs({ ...corner, ...size, scaleX: 1, scaleY: 1, dash: mask ? [6, 4] : [] });
  group.findOne("Label").position(corner);
  group.findOne("Text").text(phrase.length > 28 ? `${phrase.slice(0, 27)}…` : phrase || "?");
}

function boxOf(rect) {
  const { x, y, width, height } = rect.getClientRect({ skipStroke: true });
  return store.tidy([x / stage.width(), y / stage.height(), (x + width) / stage.width(), (y + height) / stage.height()]);
}

const isLargeEnough = ([x0, y0, x1, y1]) => Math.min(x1 - x0, y1 - y0) >= LEAST_SIDE;

function beginSketch(event) {
  if (event.target !== stage || event.evt.button) return;
  store.select(null);
  sketchStart = stage.getPointerPosition();
  sketch.setAttrs({ ...sketchStart, width: 0, height: 0, visible: true });
}

function continueSketch(event) {
  if (!sketchStart) return;
  const { left, top } = canvas.getBoundingClientRect();
  sketch.size({ width: event.clientX - left - sketchStart.x, height: event.clientY - top - sketchStart.y });
}

function endSketch() {
  if (!sketchStart) return;
  const box = boxOf(sketch);
  sketchStart = null;
  sketch.hide();
  if (isLargeEnough(box)) addBox(box);
}

function editLabel() {
  const { phrase, box } = store.draft.regions[store.selected];
  Object.assign(labelEditor, { value: phrase, hidden: false });
  Object.assign(labelEditor.style, { left: `min(${box[0] * 100}%, 100% - 150px)`, top: `min(${box[1] * 100}%, 100% - 28px)` });
  labelEditor.focus();
  labelEditor.select();
}

function onKey(event) {
  if (event.target === labelEditor) {
    if (["Enter", "Escape"].includes(event.key) && !event.isComposing) canvas.focus();
    return;
  }
  const action = event.ctrlKey || event.metaKey || event.altKey ? null : actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
}

function actionFor({ key, shiftKey }) {
  const [index, count] = [store.selected, store.draft.regions.length];
  if (key.toLowerCase() === "n") return () => addBox();
  if (key === "]" && count) return () => store.select(((index ?? -1) + 1) % count);
  if (key === "[" && count) return () => store.select(((index ?? 0) + count - 1) % count);
  if (index === null) return null;
  if (key in ARROWS) return () => nudge(index, ...ARROWS[key], shiftKey);
  if (key.toLowerCase() === "d") return () => store.duplicateRegion(index);
  if (key === "Delete" || key === "Backspace") return () => store.removeRegion(index);
  return { Enter: editLabel, Escape: () => store.select(null) }[key];
}

function nudge(index, dx, dy, resize) {
  const old = store.draft.regions[index].box;
  const box = resize ? store.tidy([old[0], old[1], old[2] + dx, old[3] + dy]) : store.moved(old, dx, dy);
  if (!resize || isLargeEnough(box)) store.changeRegion(index, { box }, `nudge ${index}`);
}
