// Dragging by mouse, pen or finger. Points are fractions of the frame.

const SLOP = 5; // pixels that a click may wander
let dragging = false;

/**
 * `begin(event, point)` may give {move(point, offset), end(), cancel(), mayScroll}.
 * Escape cancels the drag and any other key ends it. With `mayScroll`, a finger that sets off up or down scrolls.
 */
export function onDrag(frame, begin) {
  frame.addEventListener("touchmove", (event) => dragging && event.cancelable && event.preventDefault(), { passive: false });
  frame.addEventListener("pointerdown", (down) => {
    if (down.button || !down.isPrimary) return;
    const handlers = begin(down, pointIn(frame, down));
    if (handlers) follow(frame, down, handlers);
  });
}

function pointIn(frame, { clientX, clientY }) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height];
}

function follow(frame, down, { move, end, cancel, mayScroll }) {
  const [listening, start] = [new AbortController(), pointIn(frame, down)];
  const on = (type, listener) => addEventListener(type, listener, { capture: true, signal: listening.signal });
  const stop = (last) => {
    listening.abort();
    dragging = false;
    last?.();
  };
  on("pointermove", (event) => {
    if (event.pointerId !== down.pointerId) return;
    if (!dragging) {
      const [across, along] = [event.clientX - down.clientX, event.clientY - down.clientY].map(Math.abs);
      if (Math.hypot(across, along) < SLOP) return;
      if (mayScroll && down.pointerType === "touch" && along > 2 * across) return stop(cancel);
      dragging = true;
    }
    const point = pointIn(frame, event);
    move(point, [point[0] - start[0], point[1] - start[1]]);
  });
  on("pointerup", () => stop(end));
  on("pointercancel", () => stop(cancel));
  on("pointerdown", () => stop(cancel)); // a second finger, which means to zoom
  on("keydown", (event) => {
    if (["Shift", "Control", "Alt", "Meta"].includes(event.key)) return;
    if (event.key === "Escape") event.stopPropagation();
    stop(event.key === "Escape" ? cancel : end);
  });
}
