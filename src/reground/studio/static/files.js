// The header's buttons, and files that are dropped on the page.

import { call } from "./api.js";
import { byId, toast } from "./dom.js";
import { copyCommand, saveScene } from "./exports.js";
import { reporting } from "./problems.js";
import { fromRequest, requestOf } from "./requests.js";
import { shownEntry } from "./results.js";
import { withoutSize } from "./shape.js";
import * as store from "./store.js";

export function startFiles(about) {
  const open = reporting((file) => file && openFile(file, about), "file");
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
  byId("save-scene").onclick = reporting(async () => saveScene(await seededRequest(), "scene"));
  byId("copy-command").onclick = reporting(async () => copyCommand(await seededRequest(), `scene-${store.newId()}`));
}

/** An empty seed stands for that of the image on show, so that an export makes that image. */
async function seededRequest() {
  const { settings, ...request } = await requestOf(store.draft);
  return { ...request, settings: { ...settings, seed: settings.seed ?? shownEntry?.pictures[0].seed } };
}

async function openFile(file, { limits, example }) {
  if (file.size > limits.upload_bytes) {
    throw { message: `${file.name} is over ${limits.upload_bytes / 2 ** 20} MB. Save it as a JPEG, or smaller.` };
  }
  toast(`Opening ${file.name}`);
  const { scene, settings, photo, warning } = await call("POST", "open", file).finally(() => toast(""));
  if (photo) return openPhoto(photo, fromRequest(example));
  const kept = { ...withoutSize(store.draft).settings, seed: scene.seed ?? store.draft.settings.seed };
  store.change(fromRequest({ scene, settings: settings ?? kept }));
  if (warning) toast(warning);
}

/** The user's boxes and words stay. The example's go, and so do regions that spoke of an earlier photo. */
function openPhoto(photo, example) {
  const { prompt, regions } = store.draft;
  const isExample = ({ phrase, box }) => example.regions.some((other) => store.same([phrase, box], [other.phrase, other.box]));
  store.change({
    source_image: photo,
    canvas: undefined,
    prompt: prompt === example.prompt ? "" : prompt,
    regions: regions.filter((region) => !region.action && !isExample(region)),
    ...withoutSize(store.draft),
  });
  toast("Draw boxes where things should be added");
}
