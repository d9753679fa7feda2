// The draft that is being edited, with undo and redo. A draft is never changed in place.
// Its boxes are fractions, and each region has an id, so that an edit in progress cannot land on another region.

const MOST_UNDOS = 200;
const past = [];
const future = [];
const listeners = [];
let openStep = null; // the undo step that a gesture is still adding to

export let draft = null;
export let selected = null; // a region's id

export const canUndo = () => past.length > 0;
export const canRedo = () => future.length > 0;
export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** The listener is told whether the draft changed, or only the selection. */
export const onChange = (listener) => listeners.push(listener);

function show(next, id = selected) {
  const edited = draft !== null && next !== draft;
  draft = next;
  selected = regionById(id) ? id : null;
  for (const listener of listeners) listener(edited);
}

export const start = (first) => show(first);
export const select = (id) => id !== selected && show(draft, id);

/** Changes in a row with the same `gesture`, such as one drag or one spell of typing, are one undo step. */
export function change(fields, gesture = null) {
  const next = { ...draft, ...fields };
  if (same(next, draft)) return;
  if (gesture === null || gesture !== openStep?.gesture) {
    past.push(draft);
    past.splice(0, past.length - MOST_UNDOS);
    openStep = { gesture, future: future.splice(0) };
  } else if (same(next, past.at(-1))) return cancelStep(gesture);
  show(next);
}

export const endStep = () => (openStep = null);

/** As if the gesture had never begun. */
export function cancelStep(gesture) {
  if (gesture !== openStep?.gesture) return;
  future.push(...openStep.future);
  endStep();
  show(past.pop());
}

function travel(from, to) {
  endStep();
  if (!from.length) return;
  to.push(draft);
  show(from.pop());
}
export const undo = () => travel(past, future);
export const redo = () => travel(future, past);

export const newId = () => Math.random().toString(36).slice(2);
export const regionById = (id) => draft.regions.find((region) => region.id === id);

export function changeRegion(id, fields, gesture = null) {
  change({ regions: draft.regions.map((region) => (region.id === id ? { ...region, ...fields } : region)) }, gesture);
}

export function addRegion(region, gesture = null) {
  change({ regions: [...draft.regions, region] }, gesture);
  select(region.id);
}

export const removeRegion = (id) => change({ regions: draft.regions.filter((region) => region.id !== id) });
