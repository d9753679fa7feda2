// Boxes are [x0, y0, x1, y1], in fractions of the image.

export const LEAST_SIDE = 0.02;
export const ARROWS = { ArrowLeft: [-0.01, 0], ArrowRight: [0.01, 0], ArrowUp: [0, -0.01], ArrowDown: [0, 0.01] };

const clamp = (value, least = 0, most = 1) => Math.min(most, Math.max(least, value));
export const tidy = (box) => box.map((corner) => Math.round(clamp(corner) * 1000) / 1000);
export const area = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);
export const isLargeEnough = ([x0, y0, x1, y1]) => Math.min(x1 - x0, y1 - y0) >= LEAST_SIDE;
export const between = ([ax, ay], [bx, by]) => tidy([Math.min(ax, bx), Math.min(ay, by), Math.max(ax, bx), Math.max(ay, by)]);

export function moved([x0, y0, x1, y1], dx, dy) {
  [dx, dy] = [clamp(dx, -x0, 1 - x1), clamp(dy, -y0, 1 - y1)];
  return tidy([x0 + dx, y0 + dy, x1 + dx, y1 + dy]);
}

/** `edges` names those that move, by the compass: "se" is the bottom right corner. */
export function resized([x0, y0, x1, y1], edges, dx, dy) {
  if (edges.includes("w")) x0 = Math.min(x0 + dx, x1 - LEAST_SIDE);
  if (edges.includes("n")) y0 = Math.min(y0 + dy, y1 - LEAST_SIDE);
  if (edges.includes("e")) x1 = Math.max(x1 + dx, x0 + LEAST_SIDE);
  if (edges.includes("s")) y1 = Math.max(y1 + dy, y0 + LEAST_SIDE);
  return tidy([x0, y0, x1, y1]);
}

/** Where the whole image lands, as [x, y, width, height], when the box `from` is stretched onto `to`. */
export function stretch(from, to) {
  const [width, height] = [0, 1].map((axis) => (to[axis + 2] - to[axis]) / (from[axis + 2] - from[axis]));
  return [to[0] - from[0] * width, to[1] - from[1] * height, width, height];
}
