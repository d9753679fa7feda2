// Starts the page's parts, and binds the simple controls to the draft.

import { call } from "./api.js";
import { byId } from "./dom.js";
import { loadDraft, shareDraft } from "./drafts.js";
import { startEditor } from "./editor.js";
import { bindField } from "./fields.js";
import { startFiles } from "./files.js";
import { generate, startGenerating } from "./generating.js";
import { addEntry, startHistory } from "./history.js";
import { startPlanning } from "./planning.js";
import { showProblem } from "./problems.js";
import { startRegionList } from "./regions.js";
import { fromRequest, fromScene } from "./requests.js";
import { startSettings } from "./settings.js";
import { startShape } from "./shape.js";
import * as store from "./store.js";

async function start() {
  const about = await call("GET", "about");
  byId("model").textContent = about.model;
  byId("count").max = about.limits.seeds;
  byId("vocabulary").hidden = !about.vocabulary;
  byId("vocabulary").querySelector("p").textContent = about.vocabulary?.join(" ") ?? "";
  if (!about.settings_schema.wiring) byId("compare").querySelector('[value="gligen"]').remove();

  startShape();
  startEditor();
  startRegionList();
  startSettings(about);
  startFiles(about);
  startPlanning();
  bindControls(about);
  store.start((await loadDraft(about.model).catch(() => null)) ?? fromRequest(about.example));
  shareDraft(about.model);
  await startHistory();
  startGenerating(addEntry);
  document.body.classList.add("ready");
}

function bindControls(about) {
  for (const name of ["prompt", "negative_prompt", "count"]) {
    const show = bindField(byId(name), (text, gesture) => store.change({ [name]: text }, gesture));
    store.onChange(() => show(store.draft[name]));
  }
  byId("compare").onchange = ({ target }) => store.change({ compare: target.value });
  byId("reset-settings").onclick = () => store.change({ settings: about.example.settings, against: {} });
  byId("clear").onclick = () => store.change({ ...fromScene({ prompt: "" }), canvas: store.draft.canvas });
  byId("undo").onclick = store.undo;
  byId("redo").onclick = store.redo;
  addEventListener("keydown", onShortcut);
  addEventListener("focusin", store.endStep);
  store.onChange(() => {
    byId("compare").value = store.draft.compare;
    byId("against").hidden = store.draft.compare !== "other";
    // A button that is truly disabled drops the focus.
    byId("undo").ariaDisabled = !store.canUndo();
    byId("redo").ariaDisabled = !store.canRedo();
  });
}

function onShortcut(event) {
  if ((!event.ctrlKey && !event.metaKey) || event.altKey) return;
  const outsideDraft = event.target.id === "chat-text";
  const undoing = { z: event.shiftKey ? store.redo : store.undo, y: store.redo }[event.key.toLowerCase()];
  const action = event.key === "Enter" ? generate : !outsideDraft && undoing;
  if (!action) return;
  event.preventDefault();
  action();
}

start().catch((problem) => showProblem(problem, "file"));
