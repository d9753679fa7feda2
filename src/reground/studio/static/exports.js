// A request as a scene file or as a command line.

import { call, send } from "./api.js";
import { element, toast } from "./dom.js";

export async function saveScene(request, name) {
  const href = URL.createObjectURL(new Blob([await send("POST", "scene-file", request)]));
  element("a", { href, download: `${name}.json` }).click();
  URL.revokeObjectURL(href);
}

/** `name` should be new, or the browser would save the command's scene file under another. */
export async function copyCommand(request, name) {
  const { command, needs_scene_file } = await call("POST", `command?scene_file=${name}.json`, request);
  // Browsers keep the clipboard from pages that are neither on localhost nor on HTTPS.
  await (navigator.clipboard?.writeText(command) ?? Promise.reject()).catch(() => prompt("Copy this command:", command));
  if (needs_scene_file) await saveScene(request, name);
  toast(needs_scene_file ? `Copied. Run it beside ${name}.json, which was saved.` : "Copied");
}
