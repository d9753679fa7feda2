// The draft that is being edited, with undo and redo. Its boxes are fractions; a scene's may be pixels.

const MOST_UNDOS = 200;
const past = [];
const future = [];
const listeners = [];
let lastGesture = null;

export let draft = null;
export let selected = null;

export const canUndo = () => past.length > 0;
export const canRedo = () => future.length > 0;
export const onChange = (listener) => listeners.push(listener);

function show(next, index = selected) {
  draft = next;
  selected = index !== null && index < draft.regions.length ? index : null;
  for (const listener of listeners) listener();
}

export const start = (first) => show(first, null);
export const select = (index) => index !== selected && show(draft, index);

/** Changes in a row with the same `gesture`, such as typing in one field, are undone together. */
export function change(fields, { gesture = null, index = selected } = {}) {
  if (gesture === null || gesture !== lastGesture) past.push(draft);
  past.splice(0, past.length - MOST_UNDOS);
  future.length = 0;
  lastGesture = gesture;
  show({ ...draft, ...fields }, index);
}

function travel(from, to) {
  lastGesture = null;
  if (!from.length) return;
  to.push(draft);
  show(from.pop());
}
export const undo = () => travel(past, future);
export const redo = () => travel(future, past);

export function changeRegion(index, fields, gesture = null) {
  const mask = fields.box ? { mask: undefined } : {}; // a mask cannot follow its box
  change({ regions: draft.regions.with(index, { ...draft.regions[index], ...fields, ...mask }) }, { gesture, index });
}

export function addRegion(region) {
  const index = draft.regions.length;
  change({ regions: [...draft.regions, region] }, { index, gesture: `phrase ${index}` });
}

export const removeRegion = (index) => change({ regions: draft.regions.toSpliced(index, 1) }, { index: null });

export function duplicateRegion(index) {
  const region = draft.regions[index];
  const [dx, dy] = [region.box[2], region.box[3]].map((end) => (end > 0.95 ? -0.05 : 0.05));
  addRegion({ ...region, mask: undefined, box: moved(region.box, dx, dy) });
}

export const clamp = (value, least = 0, most = 1) => Math.min(most, Math.max(least, value));
export const tidy = (box) => box.map((corner) => Math.round(clamp(corner) * 1000) / 1000);

export function moved([x0, y0, x1, y1], dx, dy) {
  [dx, dy] = [clamp(dx, -x0, 1 - x1), clamp(dy, -y0, 1 - y1)];
  return tidy([x0 + dx, y0 + dy, x1 + dx, y1 + dy]);
}

const scaled = (regions, canvas, scale) =>
  regions.map((region) => ({ ...region, box: region.box.map((corner, at) => scale(corner, canvas?.[at % 2] ?? 1)) }));

export function sceneOf({ prompt, negative_prompt, regions, canvas, source_image, control_image }) {
  const inPixels = scaled(regions, canvas, (corner, side) => Number((corner * side).toPrecision(12)));
  return { version: 1, prompt, negative_prompt, regions: inPixels, canvas, source_image, control_image };
}

export function fromScene({ prompt, negative_prompt = "", regions = [], canvas, source_image, control_image }) {
  const inFractions = scaled(regions, canvas, (corner, side) => corner / side);
  return { prompt, negative_prompt, regions: inFractions, canvas, source_image, control_image };
}

export function requestOf(edited) {
  const request = { scene: sceneOf(edited), settings: edited.settings, count: edited.count };
  if (edited.compare !== "gligen") return { ...request, against: edited.compare ? edited.against : null };
  return { ...request, settings: { ...edited.settings, wiring: "parallel" }, against: { wiring: "sequential" } };
}

export function fromRequest({ scene, settings = {}, against = null, count = 1 }) {
  const withGligen = settings.wiring === "parallel" && JSON.stringify(against) === '{"wiring":"sequential"}';
  const compare = withGligen ? "gligen" : against ? "other" : "";
  return { ...fromScene(scene), settings, against: against ?? {}, compare, count };
}
