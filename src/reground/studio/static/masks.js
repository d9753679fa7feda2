// A region's mask is {uri, box}: a white-on-black picture that spans the image, and the box that the region had then.
// It is resampled only when it is sent or painted on, so it follows its box through any number of moves without wear.

import { element } from "./dom.js";
import { stretch } from "./geometry.js";
import { same } from "./store.js";

/** The mask where its region now is, on a canvas. With no mask, the canvas has `size` and is black. */
async function rasterise({ mask, box }, size) {
  const image = mask && element("img", { src: mask.uri });
  await image?.decode();
  const [width, height] = size ?? [image.naturalWidth, image.naturalHeight];
  const context = element("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
  context.fillRect(0, 0, width, height);
  if (mask) context.drawImage(image, ...stretch(mask.box, box).map((share, at) => share * (at % 2 ? height : width)));
  return context;
}

export async function maskUri(region) {
  if (!region.mask || same(region.mask.box, region.box)) return region.mask?.uri;
  return (await rasterise(region)).canvas.toDataURL();
}

/** A region's mask and box after a stroke, which is a canvas. Null if nothing is left of it. */
export async function afterStroke(region, stroke, rubbing) {
  const { width, height } = stroke;
  const context = await rasterise(region, [width, height]);
  if (rubbing && !region.mask) {
    const [x0, y0, x1, y1] = region.box;
    context.fillStyle = "white";
    context.fillRect(x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height);
  }
  context.drawImage(stroke, 0, 0);
  const box = bounds(context.getImageData(0, 0, width, height));
  return box && { box, mask: { uri: context.canvas.toDataURL(), box } };
}

function bounds({ data, width, height }) {
  let [x0, y0, x1, y1] = [width, height, 0, 0];
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      if (data[4 * (y * width + x)] < 128) continue;
      [x0, y0, x1, y1] = [Math.min(x0, x), Math.min(y0, y), Math.max(x1, x + 1), y + 1];
    }
  }
  return x1 ? [x0 / width, y0 / height, x1 / width, y1 / height] : null;
}

export function showMask(node, { mask, box }) {
  node.hidden = !mask;
  if (!mask) return;
  const [left, top, width, height] = stretch(mask.box, box).map((share) => `${share * 100}%`);
  Object.assign(node.firstChild.style, { left, top, width, height, maskImage: `url("${mask.uri}")` });
}
