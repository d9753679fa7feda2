// Painting a region's mask, and rubbing it out.

import { byId, element, toast } from "./dom.js";
import { afterStroke } from "./masks.js";
import * as store from "./store.js";

const MASK_SIDE = 512;
let finished = Promise.resolve(); // strokes take effect in order

/** Drag handlers for one stroke on the selected region. With none selected, `addRegion` is given a new one. */
export function beginStroke(start, rubbing, addRegion) {
  const frame = byId("canvas");
  const scale = MASK_SIDE / Math.max(frame.clientWidth, frame.clientHeight);
  const [width, height] = [frame.clientWidth, frame.clientHeight].map((side) => Math.max(1, Math.round(side * scale)));
  const stroke = frame.appendChild(element("canvas", { className: rubbing ? "stroke rubbing" : "stroke", width, height }));
  const pen = Object.assign(stroke.getContext("2d"), {
    lineWidth: byId("brush-size").value * MASK_SIDE,
    lineCap: "round",
    lineJoin: "round",
    strokeStyle: rubbing ? "black" : "white",
  });
  const move = ([x, y]) => {
    pen.lineTo(x * width, y * height);
    pen.stroke();
  };
  pen.moveTo(start[0] * width + 0.01, start[1] * height); // a line of no length would leave no dot
  move(start);

  const id = store.selected;
  const apply = async () => {
    const region = store.regionById(id ?? store.selected);
    if (!region && rubbing) return toast("Select a region to rub out part of it");
    const fields = await afterStroke(region ?? {}, stroke, rubbing);
    if (!region) addRegion(fields);
    else if (fields) store.changeRegion(region.id, fields);
    else store.removeRegion(region.id);
  };
  const cancel = () => stroke.remove();
  return { move, cancel, end: () => (finished = finished.then(apply).catch(reportError).finally(cancel)) };
}
