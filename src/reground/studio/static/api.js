// A failed call throws {message, field}, or {message, unanswered} if it did not get through.

const UPLOAD = "upload:";

export async function send(method, path, body, signal) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const options = isJson ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  let response, text;
  try {
    response = await fetch(`api/${path}`, { method, signal, ...options });
    text = await response.text();
  } catch {
    throw { message: "The server does not answer. Is reground studio still running?", unanswered: true };
  }
  if (response.ok) return text;
  if (text.startsWith('{"message"')) throw JSON.parse(text);
  throw { message: `The server answered ${response.status}.`, unanswered: response.status > 500 }; // from a proxy
}

export async function call(...request) {
  return JSON.parse((await send(...request)) || "null", keepLongSeeds);
}

// A seed may have more digits than a JavaScript number holds. The server takes it as text too.
function keepLongSeeds(key, value, context) {
  return key === "seed" && value > Number.MAX_SAFE_INTEGER ? (context?.source ?? value) : value;
}

export const pictureUrl = (picture) => (picture.startsWith(UPLOAD) ? `api/uploads/${picture.slice(UPLOAD.length)}` : picture);
export const uploadsIn = (draft) => JSON.stringify(draft).match(/upload:[0-9a-f]{64}/g) ?? [];
export const pause = (seconds) => new Promise((resume) => setTimeout(resume, seconds * 1000));
