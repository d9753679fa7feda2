// Between the draft and the API's requests. A draft's boxes are fractions; a scene's may be pixels.

import { maskUri } from "./masks.js";
import { newId, same } from "./store.js";

const SQUARE = [1000, 1000];

/** GLIGEN gets the methods that the user chose, but not those that the model adds by default. */
const gligenBeside = (settings) => ({ wiring: "sequential", methods: settings.methods ?? [] });

export function fromScene({ prompt, negative_prompt = "", regions = [], canvas, source_image, control_image }) {
  const editable = regions.map(({ box: corners, mask, phrase = "", ...rest }) => {
    const box = corners.map((corner, at) => corner / (canvas?.[at % 2] ?? 1));
    return { id: newId(), phrase, box, mask: mask && { uri: mask, box }, ...rest };
  });
  return { prompt, negative_prompt, regions: editable, canvas, source_image, control_image };
}

export function fromRequest({ scene, settings = {}, against = null, count = 1 }) {
  const byWiring = settings.wiring === "parallel" && same({ ...against, methods: against?.methods ?? settings.methods }, gligenBeside(settings));
  const compare = byWiring ? "gligen" : against ? "other" : "";
  return { ...fromScene(scene), settings, against: (!byWiring && against) || {}, compare, count };
}

export function columnsOf({ settings, against, compare }) {
  if (compare !== "gligen") return { settings, against: compare ? against : null };
  return { settings: { ...settings, wiring: "parallel" }, against: gligenBeside(settings) };
}

export async function requestOf(draft) {
  const { prompt, negative_prompt, source_image, control_image, count } = draft;
  const columns = columnsOf(draft);
  // With no canvas, a side that is not given would be the model's own, and the image would not be square.
  const oneSided = Object.values(columns).some((column) => column && !column.width !== !column.height);
  const canvas = draft.canvas ?? (oneSided && !source_image ? SQUARE : undefined);
  const regions = await Promise.all(
    draft.regions.map(async ({ id, ...region }) => ({
      ...region,
      box: region.box.map((corner, at) => (canvas ? Number((corner * canvas[at % 2]).toPrecision(12)) : corner)),
      mask: await maskUri(region),
    })),
  );
  return { scene: { prompt, negative_prompt, regions, canvas, source_image, control_image }, ...columns, count: count || 1 };
}
