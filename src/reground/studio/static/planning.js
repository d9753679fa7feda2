// Layouts in words: "Describe it" and the chat line.

import { call } from "./api.js";
import { byId, clearProblems, showProblem } from "./dom.js";
import * as store from "./store.js";

export function startPlanning() {
  byId("describe").onclick = () => ask({ text: store.draft.prompt }, "prompt");
  byId("chat").onsubmit = async (event) => {
    event.preventDefault();
    const scene = store.sceneOf({ ...store.draft, source_image: undefined, control_image: undefined });
    if (await ask({ text: byId("chat-text").value, scene }, "text")) byId("chat-text").value = "";
  };
}

async function ask(request, place) {
  const buttons = [byId("describe"), byId("chat").querySelector("button")];
  clearProblems();
  for (const button of buttons) button.disabled = true;
  byId("repairs").textContent = "Asking the language model…";
  try {
    const { scene, repairs } = await call("POST", "plan", request);
    const { prompt, negative_prompt: negative, regions } = store.fromScene(scene);
    const negatives = request.scene ? [negative] : [...new Set([store.draft.negative_prompt, negative])];
    store.change({ prompt, regions, negative_prompt: negatives.filter(Boolean).join(", ") }, { index: null });
    byId("repairs").textContent = repairs.join(" ");
    return true;
  } catch (problem) {
    byId("repairs").textContent = "";
    showProblem(problem.place === "text" ? { ...problem, place } : problem, place);
    return false;
  } finally {
    for (const button of buttons) button.disabled = false;
  }
}
