// Starts the page's parts, and binds the simple fields to the draft.

import { call } from "./api.js";
import { startBoxList } from "./boxes.js";
import { byId, element, showProblem, showValue } from "./dom.js";
import { startEditor } from "./editor.js";
import { startFiles } from "./files.js";
import { generate, startGenerating } from "./generating.js";
import { startHistory } from "./history.js";
import { saveDraft, loadDraft } from "./drafts.js";
import { startPlanning } from "./planning.js";
import { startSettings } from "./settings.js";
import * as store from "./store.js";

const ASPECTS = {
  "1:1": undefined,
  "4:3": [1200, 900],
  "3:4": [900, 1200],
  "3:2": [1200, 800],
  "2:3": [800, 1200],
  "16:9": [1600, 900],
  "9:16": [900, 1600],
};

async function start() {
  const about = await call("GET", "about");
  byId("model").textContent = about.model;
  byId("count").max = about.limits.seeds;
  byId("vocabulary").hidden = !about.vocabulary;
  byId("vocabulary").querySelector("p").textContent = about.vocabulary?.join(" ") ?? "";

  startEditor();
  startBoxList();
  const over = (base, settings) => ({ ...base, ...about.presets[settings.preset] });
  const defaults = () => over(about.defaults, store.draft.settings);
  startSettings(byId("settings"), "settings", about.settings_schema, defaults);
  const given = () => Object.entries(store.draft.settings).filter(([, value]) => value !== undefined);
  const inherited = () => over({ ...defaults(), ...Object.fromEntries(given()) }, store.draft.against);
  startSettings(byId("against"), "against", about.settings_schema, inherited);
  startFiles(about.limits);
  startPlanning();
  bindFields(about);
  store.start((await loadDraft(about.model).catch(() => null)) ?? store.fromRequest(about.example));
  store.onChange(() => saveDraft(about.model, store.draft));
  await startHistory();
  startGenerating();
  document.body.classList.add("ready");
}

function bindFields(about) {
  for (const name of ["prompt", "negative_prompt", "count", "compare"]) {
    byId(name).oninput = () => store.change({ [name]: byId(name).value }, { gesture: name });
    store.onChange(() => showValue(byId(name), store.draft[name]));
  }
  byId("aspect").onchange = ({ target }) =>
    store.change({ canvas: ASPECTS[target.value], settings: { ...store.draft.settings, width: undefined, height: undefined } });
  byId("remove-photo").onclick = () => store.change({ source_image: undefined });
  byId("reset-settings").onclick = () => store.change({ settings: about.example.settings, against: {} });
  byId("undo").onclick = store.undo;
  byId("redo").onclick = store.redo;
  addEventListener("keydown", onShortcut);
  store.onChange(showTools);
}

function showTools() {
  const { canvas, source_image: photo, compare } = store.draft;
  const known = Object.keys(ASPECTS).find((name) => String(ASPECTS[name]) === String(canvas));
  const names = [...Object.keys(ASPECTS), ...(known ? [] : [canvas.join(" × ")])];
  if (byId("aspect").length !== names.length || !known) {
    byId("aspect").replaceChildren(...names.map((name) => element("option", { disabled: !(name in ASPECTS) }, name)));
  }
  Object.assign(byId("aspect"), { value: known ?? names.at(-1), hidden: Boolean(photo) });
  byId("remove-photo").hidden = !photo;
  byId("against").hidden = compare !== "other";
  byId("undo").disabled = !store.canUndo();
  byId("redo").disabled = !store.canRedo();
}

function onShortcut(event) {
  if (!event.ctrlKey && !event.metaKey) return;
  const typing = event.target.matches("input, textarea"); // a field has an undo of its own
  const undoing = { z: event.shiftKey ? store.redo : store.undo, y: store.redo }[event.key.toLowerCase()];
  const action = event.key === "Enter" ? generate : !typing && undoing;
  if (!action) return;
  event.preventDefault();
  action();
}

start().catch((problem) => showProblem(problem, "file"));
