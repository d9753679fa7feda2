// The strip of earlier jobs. Clicking one brings back its images, scene and settings.

import { call } from "./api.js";
import { byId, clearProblems, element, showProblem } from "./dom.js";
import { showEntry } from "./results.js";
import * as store from "./store.js";

const PAGE = 40;
const list = byId("entries");

export async function startHistory() {
  byId("older").onclick = () => loadPage(`&before=${list.lastChild.dataset.id}`).catch(showProblem);
  const [newest] = await loadPage("");
  if (newest) present(newest);
}

export function addEntry(entry) {
  if (![...list.children].some((item) => item.dataset.id === entry.id)) list.prepend(thumbnail(entry));
  present(entry);
}

async function loadPage(query) {
  const entries = await call("GET", `history?limit=${PAGE}${query}`);
  list.append(...entries.map(thumbnail));
  byId("older").hidden = entries.length < PAGE;
  return entries;
}

function present(entry) {
  showEntry(entry);
  for (const item of list.children) item.classList.toggle("current", item.dataset.id === entry.id);
}

function thumbnail(entry) {
  const url = entry.pictures.find((picture) => picture.url)?.url;
  const restore = async () => {
    clearProblems();
    store.change(store.fromRequest(await call("GET", `history/${entry.id}/request`)), { index: null });
    present(entry);
  };
  const remove = async () => {
    if (!confirm("Delete this entry and its images?")) return;
    await call("DELETE", `history/${entry.id}`);
    item.remove();
  };
  const item = element(
    "li",
    {},
    element(
      "button",
      { className: "restore", title: `${entry.prompt} (${entry.model})`, onclick: () => restore().catch(showProblem) },
      url ? element("img", { src: url, alt: entry.prompt, loading: "lazy" }) : "flagged",
    ),
    element("button", { className: "remove", ariaLabel: "Delete entry", onclick: () => remove().catch(showProblem) }, "✕"),
  );
  item.dataset.id = entry.id;
  return item;
}
