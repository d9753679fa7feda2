// Opening, saving and copying.

import { call } from "./api.js";
import { byId, clearProblems, element, showProblem, toast } from "./dom.js";
import * as store from "./store.js";

export function startFiles(limits) {
  const open = (file) => file && openFile(file, limits).catch(({ message }) => showProblem({ message }, "file"));
  byId("open").onclick = () => byId("file").click();
  byId("file").onchange = ({ target }) => {
    open(target.files[0]);
    target.value = "";
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") open(event.dataTransfer.files[0]);
    });
  }
  byId("save-scene").onclick = saveScene;
  byId("copy-command").onclick = () => copyCommand().catch(showProblem);
}

async function openFile(file, limits) {
  clearProblems();
  if (file.size > limits.upload_bytes) throw { message: `${file.name} is over ${limits.upload_bytes / 2 ** 20} MB.` };
  const { scene, settings, photo } = await call("POST", "open", file);
  if (photo) {
    const shapeless = { ...store.draft.settings, width: undefined, height: undefined };
    store.change({ source_image: photo, canvas: undefined, settings: shapeless });
    return toast("Draw boxes where things should be added");
  }
  const kept = { ...(settings ?? store.draft.settings), ...(scene.seed === undefined ? {} : { seed: scene.seed }) };
  store.change({ ...store.fromScene(scene), settings: kept }, { index: null });
}

function saveScene() {
  const href = URL.createObjectURL(new Blob([JSON.stringify(store.sceneOf(store.draft), null, 2)]));
  element("a", { href, download: "scene.json" }).click();
  URL.revokeObjectURL(href);
}

async function copyCommand() {
  clearProblems();
  const { command, needs_scene_file } = await call("POST", "command", store.requestOf(store.draft));
  // Browsers keep the clipboard from pages that are neither on localhost nor on HTTPS.
  await (navigator.clipboard?.writeText(command) ?? Promise.reject()).catch(() => prompt("Copy this command:", command));
  toast(needs_scene_file ? "Copied. It reads scene.json, so save the scene too." : "Copied");
}
