// Working on a result. Each edit becomes the draft, as one undo step, so the layout always shows what is drawn.

import { call } from "./api.js";
import { byId, element, quietButton, toast } from "./dom.js";
import { onDrag } from "./drag.js";
import { generate } from "./generating.js";
import { ARROWS, moved } from "./geometry.js";
import { place } from "./outlines.js";
import { reporting } from "./problems.js";
import { fromRequest } from "./requests.js";
import * as store from "./store.js";

const loadEdit = async (path, edit) => store.change(fromRequest(await call("POST", `${path}/edit`, edit)));

export async function useAsSource(path) {
  await loadEdit(path, { action: "keep" });
  byId("canvas").focus();
  toast("Draw boxes where things should be added");
}

export function enlarge(request) {
  store.change(fromRequest({ ...request, settings: { ...request.settings, upscale: 2 * (request.settings.upscale ?? 1) } }));
  generate();
}

/** The buttons for the region that is picked on the image, and one for each extra object. */
export function retouchingTools(path, { regions, extras }, frame, marks) {
  let picked = null; // {region, box}: an index, and where it has been dragged to
  const button = (text, edit, properties) => {
    const apply = async ({ detail }) => {
      if (detail > 1) return;
      await loadEdit(path, edit());
      generate();
    };
    return quietButton(text, reporting(apply, "result"), properties);
  };
  const pickable = [...regions.keys()].filter((at) => regions[at].action !== "erase");
  const name = element("b");
  const move = button("Move here", () => ({ action: "move", ...picked }), { title: "Drag its box first" });
  const [redraw, erase] = ["Redraw", "Erase"].map((text) => button(text, () => ({ action: text.toLowerCase(), region: picked.region })));
  const tools = element("div", { className: "actions picked", hidden: true }, name, redraw, erase, move);
  const hint = element("p", { className: "hint", hidden: !pickable.length }, "Pick a box to redraw, erase or move it.");

  function pick(region, box = regions[region]?.box) {
    picked = region === null ? null : { region, box };
    for (const at of pickable) place(marks[at], at === region ? box : regions[at].box).firstChild.ariaPressed = at === region;
    [tools.hidden, hint.hidden] = [!picked, Boolean(picked) || !pickable.length];
    name.textContent = regions[region]?.phrase;
    move.disabled = box === regions[region]?.box;
  }
  const boxOf = (region) => (picked?.region === region ? picked.box : regions[region].box);

  pickable.forEach((region) => {
    marks[region].onclick = () => pick(region, boxOf(region));
    marks[region].onkeydown = (event) => {
      if (event.key === "Escape") pick(null);
      if (!(event.key in ARROWS)) return;
      event.preventDefault();
      pick(region, moved(boxOf(region), ...ARROWS[event.key]));
    };
  });
  onDrag(frame, ({ target }) => {
    const region = marks.indexOf(target.closest(".mark"));
    if (!pickable.includes(region)) return pick(null);
    const box = boxOf(region);
    return {
      mayScroll: picked?.region !== region,
      move: (_, offset) => pick(region, moved(box, ...offset)),
      cancel: () => picked?.region === region && pick(region, box),
    };
  });

  const extraRows = extras.map(({ label, box }) => {
    const eraseExtra = button("Erase", () => ({ action: "erase", box }), { ariaLabel: `Erase the extra ${label}` });
    return element("div", { className: "actions" }, element("b", {}, `Extra: ${label}`), eraseExtra);
  });
  return [hint, tools, ...extraRows];
}
