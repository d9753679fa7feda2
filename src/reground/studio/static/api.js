// A failed call throws {message, place}.

export async function call(method, path, body) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const options = isJson ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  const response = await fetch(`api/${path}`, { method, ...options }).catch(() => {
    throw { message: "The server does not answer. Is reground studio still running?", unanswered: true };
  });
  const text = await response.text();
  if (response.ok) return text ? JSON.parse(text, keepLongSeeds) : null;
  throw text.startsWith('{"message"') ? JSON.parse(text) : { message: `The server answered ${response.status}.` };
}

// A seed may have more digits than a JavaScript number holds. The server takes it as text too.
function keepLongSeeds(key, value, context) {
  return key === "seed" && value > Number.MAX_SAFE_INTEGER ? (context?.source ?? value) : value;
}
