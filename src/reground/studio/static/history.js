// The strip of earlier jobs. Clicking one brings back its images, scene and settings.

import { call, uploadsIn } from "./api.js";
import { byId, element } from "./dom.js";
import { reporting } from "./problems.js";
import { fromRequest } from "./requests.js";
import { showEntry, shownEntry } from "./results.js";
import * as store from "./store.js";

const PAGE = 40;
const list = byId("entries");
const entries = new Map(); // by id, which sorts by time
let oldestLoaded = null;

export async function startHistory() {
  byId("older").onclick = reporting(async () => {
    const [first] = await loadPage();
    if (byId("older").hidden) (itemOf(first) ?? list.lastChild)?.firstChild.focus();
  }, "history");
  const [newest] = await loadPage();
  present(newest);
}

export function addEntry(entry) {
  insert(entry);
  present(entry);
}

const itemOf = (entry) => [...list.children].find((item) => item.dataset.id === entry?.id);

function insert(entry) {
  if (entries.has(entry.id)) return;
  entries.set(entry.id, entry);
  list.insertBefore(thumbnail(entry), [...list.children].find((item) => item.dataset.id < entry.id) ?? null);
}

async function loadPage() {
  const page = await call("GET", `history?limit=${PAGE}${oldestLoaded ? `&before=${oldestLoaded}` : ""}`);
  page.forEach(insert);
  oldestLoaded = page.at(-1)?.id ?? oldestLoaded;
  byId("older").hidden = page.length < PAGE;
  return page;
}

function present(entry) {
  showEntry(entry);
  for (const item of list.children) item.firstChild.ariaCurrent = item.dataset.id === entry?.id;
}

async function restore(entry) {
  store.change(fromRequest(await call("GET", `history/${entry.id}/request`)));
  present(entry);
}

async function remove(entry) {
  if (!confirm("Delete this entry and its images?")) return;
  await call("DELETE", `history/${entry.id}?keep=${uploadsIn(store.draft)}`);
  const item = itemOf(entry);
  const neighbour = item.nextElementSibling ?? item.previousElementSibling;
  item.remove();
  entries.delete(entry.id);
  if (shownEntry?.id === entry.id) present(entries.get(neighbour?.dataset.id));
  (neighbour?.firstChild ?? byId("generate")).focus();
}

function thumbnail(entry) {
  const url = entry.pictures.find((picture) => picture.url)?.url;
  const title = `${entry.prompt || "No prompt"} (${entry.model})`;
  const button = (action, properties, content) =>
    element("button", { onclick: reporting(() => action(entry), "history"), ...properties }, content);
  return element(
    "li",
    { dataset: { id: entry.id } },
    button(restore, { className: "restore", title }, url ? element("img", { loading: "lazy", src: url, alt: title }) : "flagged"),
    button(remove, { className: "remove", ariaLabel: "Delete entry" }, "✕"),
  );
}
