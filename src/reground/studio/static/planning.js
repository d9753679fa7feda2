// Layouts in words: "Describe it" and the chat line. The user can go on editing while the language model answers.

import { call, pause } from "./api.js";
import { byId } from "./dom.js";
import { tidy } from "./geometry.js";
import { reporting } from "./problems.js";
import { fromScene, requestOf } from "./requests.js";
import * as store from "./store.js";

const [chat, chatText, asking, repairs] = ["chat", "chat-text", "asking", "repairs"].map(byId);
let question = null; // an AbortController, while one is open

export function startPlanning() {
  byId("stop-asking").onclick = ({ detail }) => detail < 2 && question?.abort();
  byId("describe").onclick = reporting(describe, "prompt");
  chat.onsubmit = (event) => {
    event.preventDefault();
    reporting(changeInWords, "text")();
  };
}

async function describe() {
  const sent = store.draft;
  const answer = await ask({ text: sent.prompt }, byId("prompt"));
  if (!answer) return;
  const planned = fromScene(answer.scene);
  if (!planned.regions.length) throw { message: "The language model found no objects to place. Name some in the prompt." };
  const negative_prompt = [...new Set([sent.negative_prompt, planned.negative_prompt])].filter(Boolean).join(", ");
  store.change(merge(sent, { ...planned, negative_prompt }, []));
}

async function changeInWords() {
  const [sent, text] = [store.draft, chatText.value];
  const answer = await ask({ text, scene: (await requestOf(sent)).scene }, chat);
  if (!answer) return;
  store.change(merge(sent, fromScene(answer.scene), answer.origins));
  if (chatText.value === text) chatText.value = "";
}

/** The answer's changes to the draft that was `sent`, less those to anything that the user has changed since. */
function merge(sent, planned, origins) {
  const pick = (key, before, now, after) => ({ [key]: store.same(before[key], now[key]) ? after[key] : now[key] });
  const regions = store.draft.regions.flatMap((now) => {
    const index = sent.regions.findIndex(({ id }) => id === now.id);
    const [before, after] = [sent.regions[index], planned.regions[origins.indexOf(index)]];
    if (!after) return before && store.same(before, now) ? [] : [now];
    const keys = ["phrase", "action", ...(store.same(tidy(before.box), tidy(after.box)) ? [] : ["box"])];
    return [Object.assign({ ...now }, ...keys.map((key) => pick(key, before, now, after)))];
  });
  regions.push(...planned.regions.filter((_, index) => !Number.isInteger(origins[index])));
  return Object.assign({ regions }, ...["prompt", "negative_prompt"].map((key) => pick(key, sent, store.draft, planned)));
}

/** Null if the user stopped it. The status is shown under `control`, and so is a refusal of the text. */
async function ask(request, control) {
  if (question) return null;
  const { signal } = (question = new AbortController());
  control.after(asking, repairs);
  repairs.textContent = "";
  showAsking(true);
  try {
    const { model, download_bytes: size } = await call("GET", "planner", undefined, signal);
    if (size && !confirm(`The language model, ${model}, is not on this machine yet. Download it (${inGigabytes(size)})?`)) return null;
    if (size) showDownload(signal);
    const answer = await call("POST", "plan", request, signal);
    repairs.textContent = [...answer.changes, ...answer.repairs].join(" ");
    return answer;
  } catch (problem) {
    if (signal.aborted) return null;
    throw problem.field === "text" ? { message: problem.message } : problem;
  } finally {
    question.abort();
    question = null;
    if (asking.contains(document.activeElement)) (control === chat ? chatText : control).focus();
    showAsking(false);
  }
}

const inGigabytes = (bytes) => `${(bytes / 1e9).toFixed(1)} GB`;

function showAsking(open, status = "Asking the language model…") {
  asking.hidden = !open;
  asking.firstElementChild.textContent = status;
  byId("describe").ariaDisabled = chat.querySelector("button").ariaDisabled = open;
}

async function showDownload(signal) {
  while (!signal.aborted) {
    const state = await call("GET", "planner", undefined, signal).catch(() => null);
    if (signal.aborted) return;
    if (state && !state.download_bytes) return showAsking(true);
    if (state) showAsking(true, `Downloading: ${inGigabytes(state.fetched_bytes)} of ${inGigabytes(state.download_bytes)}`);
    await pause(0.5);
  }
}
