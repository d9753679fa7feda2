// Two forms made from the schema of the loaded model's settings: the settings, and those to compare them with.
// An empty field shows the value that is then in force, which only the server can work out.

import { call } from "./api.js";
import { byId, element } from "./dom.js";
import { bindField } from "./fields.js";
import { columnsOf } from "./requests.js";
import * as store from "./store.js";

const COMMON = ["wiring", "gamma", "seed", "verify"];
const TITLES = { cfg: "CFG scale", cfg_share: "CFG share", tiled_vae: "Tiled VAE", verify: "Check the boxes" };
const OPTION_TITLES = { parallel: "ReGround", sequential: "GLIGEN" };
const UNSET = { seed: "random", upscale: "none", strength: "1", threshold: "the detector's" };
const SEPARATORS = { methods: /\s*\+\s*(?=[a-z])/, classes: /\s*,\s*/ };

export function startSettings(about) {
  byId("methods").append(...[...about.methods, "none"].map((value) => element("option", { value })));
  const forms = ["settings", "against"].map((key) => form(key, about.settings_schema));
  let [asked, inForce] = [null, [about.defaults]];
  const render = () => forms.forEach((show, column) => show(inForce[column] ?? inForce[0]));
  store.onChange(async () => {
    render();
    const columns = columnsOf(store.draft);
    if (store.same(columns, asked)) return;
    asked = columns;
    const answer = await call("POST", "settings", columns).catch(() => inForce); // Generate says what is wrong
    if (asked !== columns) return;
    inForce = answer;
    render();
  });
}

function form(key, schema) {
  const names = Object.keys(schema).filter((name) => key === "settings" || name !== "seed");
  const fields = new Map(names.map((name) => [name, field(key, name, schema[name])]));
  const group = (members) => element("div", { className: "fields" }, ...members.map((name) => fields.get(name)?.label));
  const rare = names.filter((name) => !COMMON.includes(name));
  const summary = element("summary");
  byId(key).append(group(COMMON), element("details", {}, summary, group(rare)));
  return (inForce) => {
    const given = store.draft[key];
    for (const [name, { show, label }] of fields) {
      const fixed = { wiring: store.draft.compare === "gligen" && "Both", verify: inForce.attempts > 1 }[name];
      label.control.disabled = Boolean(fixed);
      show(fixed ? undefined : given[name], fixed || inForce[name]);
    }
    const changed = rare.filter((name) => given[name] !== undefined).length;
    summary.textContent = changed ? `More settings (${changed} set)` : "More settings";
  };
}

function field(key, name, schema) {
  const kind = schema.anyOf?.[0] ?? schema;
  const set = (value, gesture) => store.change({ [key]: { ...store.draft[key], [name]: value } }, gesture);
  const [input, show] = (kind.enum ? choice : kind.type === "boolean" ? checkbox : textField)(name, kind, set);
  input.name = `${key}.${name}`;
  const title = TITLES[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
  return { show, label: element("label", { title: schema.description, dataset: { field: input.name } }, title, input) };
}

function choice(_, kind, set) {
  const title = (value) => OPTION_TITLES[value] ?? value;
  const options = ["", ...kind.enum].map((value) => element("option", { value }, title(value)));
  const input = element("select", { onchange: () => set(input.value || undefined) }, ...options);
  const show = (value, inForce) => {
    options[0].textContent = (value === undefined && title(inForce)) || "Default";
    for (const option of options.slice(1)) option.hidden = option.value === inForce && value === undefined;
    input.value = value ?? "";
  };
  return [input, show];
}

function checkbox(_, __, set) {
  const input = element("input", { type: "checkbox", onchange: () => set(input.checked) });
  return [input, (value, inForce) => (input.checked = value ?? inForce)];
}

// Numbers go to the server as typed, and it says what is wrong with them.
function textField(name, kind, set) {
  const isList = kind.type === "array";
  const written = (value) => (Array.isArray(value) ? value.join(name === "methods" ? " + " : ", ") || "none" : value);
  const parsed = (text) => (isList ? text.split(SEPARATORS[name]) : text);
  const input = element("input", { inputMode: isList ? "text" : "decimal", autocomplete: "off" });
  if (name === "methods") input.setAttribute("list", "methods");
  const showValue = bindField(input, (text, gesture) => set(text.trim() ? parsed(text.trim()) : undefined, gesture));
  const show = (value, inForce) => {
    input.placeholder = written(inForce) ?? UNSET[name] ?? "automatic";
    showValue(written(value));
  };
  return [input, show];
}
