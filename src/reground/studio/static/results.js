// A finished job's images, with their boxes and verdicts.

import { byId, element } from "./dom.js";

const SIGNS = { found: "✓ ", missing: "✕ ", unchecked: "? " };

export function showEntry(entry) {
  byId("pictures").replaceChildren(...entry.pictures.map(figure));
  byId("pictures").classList.toggle("several", entry.pictures.length > 1);
  byId("warnings").textContent = entry.warnings.join(" ");
}

function figure({ url, label, seed, size, regions, passed }) {
  const image = url
    ? element("img", { src: url, alt: `${label}, seed ${seed}` })
    : element("p", { className: "empty" }, "The model's safety checker flagged this image.");
  const node = element(
    "figure",
    {},
    element("div", { className: "frame" }, image, ...(url ? regions.map(mark) : [])),
    element(
      "figcaption",
      {},
      element("strong", {}, label),
      url && element("a", { href: url, download: `reground-${seed}.png` }, "Download"),
      element("span", {}, `seed ${seed}`),
      verdict(regions, passed),
    ),
  );
  node.style.setProperty("--aspect", size[0] / size[1]);
  return node;
}

function mark({ phrase, box: [x0, y0, x1, y1], verdict: outcome, iou }) {
  const title = outcome ? `${phrase}: ${outcome}${iou ? `, IoU ${iou.toFixed(2)}` : ""}` : phrase;
  const node = element("div", { className: `mark ${outcome ?? ""}`, title }, element("span", {}, (SIGNS[outcome] ?? "") + phrase));
  node.style.inset = [y0, 1 - x1, 1 - y1, x0].map((share) => `${share * 100}%`).join(" ");
  return node;
}

function verdict(regions, passed) {
  if (!regions.some((region) => region.verdict)) return null;
  const count = (kind) => regions.filter((region) => region.verdict === kind).length;
  const unchecked = count("unchecked") ? `, ${count("unchecked")} unchecked` : "";
  const className = { true: "found", false: "missing" }[passed] ?? "";
  return element("span", { className }, `${count("found")} of ${regions.length} found${unchecked}`);
}
