// A form made from the schema of the server's Settings model. An empty field means the default.

import { element, showValue } from "./dom.js";
import * as store from "./store.js";

const COMMON = ["wiring", "gamma", "seed", "verify"];
const TITLES = { cfg: "CFG scale", cfg_share: "CFG share", tiled_vae: "Tiled VAE", verify: "Check the boxes" };
const OPTION_TITLES = { parallel: "ReGround", sequential: "GLIGEN" };
const SEPARATORS = { methods: /\s*\+\s*(?=[a-z])/, classes: /\s*,\s*/ };

/** Edits `draft[key]`. `defaults()` gives the values that hold for the fields left empty. */
export function startSettings(container, key, schema, defaults) {
  const names = Object.keys(schema).filter((name) => key === "settings" || name !== "seed");
  const fields = new Map(names.map((name) => [name, field(key, name, schema[name])]));
  const group = (members) => element("div", { className: "fields" }, ...members.map((name) => fields.get(name)?.label));
  const rare = names.filter((name) => !COMMON.includes(name));
  const summary = element("summary");
  container.append(group(COMMON), element("details", {}, summary, group(rare)));
  store.onChange(() => {
    const given = store.draft[key];
    for (const [name, { show }] of fields) show(given[name], defaults()[name]);
    const changed = rare.filter((name) => given[name] !== undefined).length;
    summary.textContent = changed ? `More settings (${changed} set)` : "More settings";
  });
}

function field(key, name, schema) {
  const kind = schema.anyOf?.[0] ?? schema;
  const set = (value) => store.change({ [key]: { ...store.draft[key], [name]: value } }, { gesture: `${key} ${name}` });
  const [input, show] = (kind.enum ? choice : kind.type === "boolean" ? checkbox : textField)(name, kind, set);
  input.name = `${key}.${name}`;
  const title = TITLES[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
  return { show, label: element("label", { title: schema.description }, title, input) };
}

function choice(_, kind, set) {
  const title = (value) => OPTION_TITLES[value] ?? value;
  const options = ["", ...kind.enum].map((value) => element("option", { value }, title(value)));
  const input = element("select", { onchange: () => set(input.value || undefined) }, ...options);
  const show = (value, fallback) => {
    options[0].textContent = title(fallback) ?? "Default";
    for (const option of options.slice(1)) option.hidden = option.value === fallback && value !== fallback;
    input.value = value ?? "";
  };
  return [input, show];
}

function checkbox(_, __, set) {
  const input = element("input", { type: "checkbox", onchange: () => set(input.checked) });
  return [input, (value, fallback) => (input.checked = value ?? fallback)];
}

// Numbers go to the server as typed, and it says what is wrong with them.
function textField(name, kind, set) {
  const isList = kind.type === "array";
  const written = (value) => (Array.isArray(value) ? value.join(name === "methods" ? " + " : ", ") : value);
  const parsed = (text) => (isList ? text.split(SEPARATORS[name]) : text);
  const input = element("input", {
    inputMode: isList ? "text" : "decimal",
    oninput: () => set(input.value.trim() ? parsed(input.value.trim()) : undefined),
  });
  const show = (value, fallback) => {
    input.placeholder = String(written(fallback) ?? (name === "seed" ? "random" : "the model's")) || "none";
    showValue(input, written(value));
  };
  return [input, show];
}
