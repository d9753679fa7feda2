// A finished job's images, with their boxes and verdicts, and what can be done with each.

import { call } from "./api.js";
import { byId, element, quietButton } from "./dom.js";
import { copyCommand, saveScene } from "./exports.js";
import { outline, place } from "./outlines.js";
import { reporting } from "./problems.js";
import { enlarge, retouchingTools, useAsSource } from "./retouching.js";

const SIGNS = { found: "✓ ", missing: "✕ ", unchecked: "? " };

export let shownEntry = null;

export function showEntry(entry) {
  shownEntry = entry;
  const figures = entry?.pictures.map((picture, number) => figure(entry.id, picture, number));
  byId("pictures").replaceChildren(...(figures ?? [element("p", { className: "empty" }, "Press Generate to see the picture.")]));
  byId("pictures").classList.toggle("several", figures?.length > 1);
  byId("warnings").textContent = entry?.warnings.join(" ") ?? "";
}

function figure(id, picture, number) {
  const { url, label, seed, size, regions, extras } = picture;
  const [frame, caption] = [element("div", { className: "frame" }), element("figcaption", {}, element("strong", {}, label))];
  const node = element("figure", {}, frame, caption);
  node.style.setProperty("--aspect", size[0] / size[1]);
  caption.append(element("span", {}, `seed ${seed}`), element("span", {}, size.join(" × ")), verdict(picture));
  if (!url) {
    frame.append(element("p", { className: "empty" }, "The model's safety checker flagged this image."));
    return node;
  }
  const marks = [...regions, ...extras.map(({ label, box }) => ({ phrase: label, box, verdict: "extra" }))].map(mark);
  frame.append(element("img", { src: url, alt: `${label}, seed ${seed}`, draggable: false }), ...marks);

  const [path, name] = [`history/${id}/${number}`, `reground-${seed}-${id.slice(-4)}${number}`];
  const request = () => call("GET", `history/${id}/request?picture=${number}`);
  const action = (text, title, act) => quietButton(text, reporting(({ detail }) => detail < 2 && act(), "result"), { title });
  const actions = element(
    "div",
    { className: "actions" },
    element("a", { href: url, download: `${name}.png` }, "Download"),
    action("Scene", "Save the scene and settings of this image", async () => saveScene(await request(), name)),
    action("Command", "Copy the command that makes this image", async () => copyCommand(await request(), name)),
    action("Enlarge", "Twice the size, with the same layout", async () => enlarge(await request())),
    action("Use as source", "Paint more into this image", () => useAsSource(path)),
  );
  caption.append(actions, ...retouchingTools(path, picture, frame, marks));
  return node;
}

function mark({ phrase, box, action, verdict, iou }) {
  if (action === "erase") phrase = "not erased";
  const title = verdict ? `${phrase}: ${verdict}${iou ? `, IoU ${iou.toFixed(2)}` : ""}` : phrase;
  const isExtra = verdict === "extra";
  const pickable = !isExtra && action !== "erase";
  const node = outline(pickable ? element("button", { title, ariaLabel: title, ariaPressed: false }) : element("div"));
  node.hidden = action === "erase" && verdict !== "missing";
  node.classList.add("mark", verdict ?? "plain");
  node.style.zIndex = Math.round(100 * (1 - (box[2] - box[0]) * (box[3] - box[1]))); // the smaller can be reached
  return place(node, box, (isExtra ? "extra " : (SIGNS[verdict] ?? "")) + phrase);
}

function verdict({ regions: all, passed }) {
  const regions = all.filter((region) => region.action !== "erase");
  if (!regions.some((region) => region.verdict)) return "";
  const count = (kind) => regions.filter((region) => region.verdict === kind).length;
  const unchecked = count("unchecked") ? `, ${count("unchecked")} unchecked` : "";
  const className = { true: "found", false: "missing" }[passed] ?? "";
  return element("span", { className }, `${count("found")} of ${regions.length} found${unchecked}`);
}
