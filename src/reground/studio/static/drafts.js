// The draft outlives a reload. It goes in IndexedDB, since a photo would not fit in localStorage.

const finished = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const opening = indexedDB.open("reground", 1);
opening.onupgradeneeded = () => opening.result.createObjectStore("drafts");
const database = finished(opening);
const drafts = async (mode) => (await database).transaction("drafts", mode).objectStore("drafts");

export const saveDraft = async (model, draft) => finished((await drafts("readwrite")).put(draft, model));
export const loadDraft = async (model) => finished((await drafts("readonly")).get(model));
