// The shape of the image: the aspect ratio's menu, the photo, and the canvas that shows them.

import { pictureUrl } from "./api.js";
import { byId, element } from "./dom.js";
import * as store from "./store.js";

const ASPECTS = {
  "1:1": undefined,
  "4:3": [1200, 900],
  "3:4": [900, 1200],
  "3:2": [1200, 800],
  "2:3": [800, 1200],
  "16:9": [1600, 900],
  "9:16": [900, 1600],
};
const [menu, photo] = ["aspect", "photo"].map(byId);

/** For a change of shape, which a width and height would overrule. */
export function withoutSize({ settings, against }) {
  const unsized = ({ width, height, ...rest }) => rest;
  return { settings: unsized(settings), against: unsized(against) };
}

export function startShape() {
  const custom = element("option", { disabled: true });
  menu.append(...Object.keys(ASPECTS).map((name) => element("option", {}, name)), custom);
  menu.onchange = () => store.change({ canvas: ASPECTS[menu.value], ...withoutSize(store.draft) });
  byId("remove-photo").onclick = () => {
    const regions = store.draft.regions.filter(({ action }) => action !== "erase").map(({ action, ...region }) => region);
    const canvas = store.draft.canvas ?? (photo.naturalWidth ? [photo.naturalWidth, photo.naturalHeight] : undefined);
    store.change({ source_image: undefined, canvas, regions });
    menu.focus();
  };
  const render = () => {
    const { source_image: source } = store.draft;
    if (source && photo.getAttribute("src") !== pictureUrl(source)) photo.src = pictureUrl(source);
    photo.hidden = byId("remove-photo").hidden = !source;
    const [across, down] = source && photo.naturalWidth ? [photo.naturalWidth, photo.naturalHeight] : sizeOf(store.draft);
    byId("canvas").style.setProperty("--aspect", across / down);
    const known = Object.keys(ASPECTS).find((name) => name.split(":")[0] * down === name.split(":")[1] * across);
    Object.assign(custom, { textContent: `${across} × ${down}`, hidden: Boolean(known) });
    Object.assign(menu, { value: known ?? custom.value, hidden: Boolean(source) });
  };
  photo.onload = render;
  store.onChange(render);
}

function sizeOf({ settings: { width, height }, canvas }) {
  return width > 0 && height > 0 ? [width, height] : (canvas ?? [1, 1]);
}
