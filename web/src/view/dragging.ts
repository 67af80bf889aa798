/** Dragging a message by its handle, with a mouse, a pen or a finger. */

import { signal } from "@preact/signals";
import type { Place } from "../state/lanes";
import type { Priority } from "../state/types";

const SLACK_PIXELS = 4;

/** `place` is where it would go if it were let go now. */
export const drag = signal<{ id: string; offset: number; place: Place | null } | null>(null);

export function startDrag(down: PointerEvent, id: string, drop: (place: Place) => void): void {
  if (down.button) return;
  const listening = new AbortController();
  const options = { signal: listening.signal };
  const end = () => {
    listening.abort();
    drag.value = null;
  };
  const move = ({ clientY }: PointerEvent) => {
    const offset = clientY - down.clientY;
    if (drag.peek() || Math.abs(offset) > SLACK_PIXELS) drag.value = { id, offset, place: placeAt(clientY, id) };
  };
  const letGo = () => {
    const place = drag.peek()?.place;
    end();
    if (place) drop(place);
  };
  addEventListener("pointermove", move, options);
  addEventListener("pointerup", letGo, options);
  addEventListener("pointercancel", end, options);
  addEventListener("keydown", (event) => event.key === "Escape" && end(), options);
}

function placeAt(y: number, id: string): Place | null {
  const lanes = [...document.querySelectorAll<HTMLElement>("[data-priority]")];
  const lane = lanes.findLast((each) => each.getBoundingClientRect().top <= y) ?? lanes[0];
  if (!lane) return null;
  const next = [...lane.querySelectorAll<HTMLElement>("[data-id]")].find((row) => {
    const { top, height } = row.getBoundingClientRect();
    return row.dataset.id !== id && y < top + height / 2;
  });
  return { priority: lane.dataset.priority as Priority, before: next?.dataset.id ?? null };
}
