// The draft outlives a reload, and all tabs on one model share it: an older tab could only overwrite newer work.

import { fromScene } from "./requests.js";
import * as store from "./store.js";

const VERSION = 2;

const finished = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const opening = indexedDB.open("reground", 1);
opening.onupgradeneeded = () => opening.result.createObjectStore("drafts");
const database = finished(opening);
const drafts = async (mode) => (await database).transaction("drafts", mode).objectStore("drafts");

export async function loadDraft(model) {
  const saved = await finished((await drafts("readonly")).get(model));
  return saved && (saved.version === VERSION ? saved.draft : upgraded(saved));
}

/** A draft of release 0.1.0, whose regions had no ids and whose texts had no weight syntax. */
function upgraded({ canvas, ...draft }) {
  const literal = (text) => text.replace(/[\\()[\]]|\bBREAK\b|\bembedding:/g, "\\$&");
  const texts = { prompt: literal(draft.prompt), negative_prompt: literal(draft.negative_prompt) };
  const regions = draft.regions.map((region) => ({ ...region, phrase: literal(region.phrase) }));
  return { ...draft, ...fromScene({ ...draft, ...texts, regions }), canvas };
}

/** Another tab's changes arrive here as an undo step. */
export function shareDraft(model) {
  const tabs = new BroadcastChannel(`draft ${model}`);
  let receiving = false;
  const receive = (draft) => {
    const dropped = Object.fromEntries(Object.keys(store.draft).map((key) => [key, undefined]));
    receiving = true;
    store.change({ ...dropped, ...draft }, tabs);
    receiving = false;
  };
  tabs.onmessage = ({ data }) => receive(data);
  addEventListener("pageshow", ({ persisted }) => persisted && loadDraft(model).then((draft) => draft && receive(draft)));
  store.onChange(async (edited) => {
    if (!edited || receiving) return;
    tabs.postMessage(store.draft);
    const saved = await drafts("readwrite");
    saved.put({ version: VERSION, draft: store.draft }, model);
    saved.transaction.commit(); // at once, since the page may be closing
  });
}
