/** Which of a session's dialogs is open. */

import { signal } from "@preact/signals";
import type { Live } from "../state/live";
import type { Checkpoint } from "../state/types";

/** A checkpoint, by its own id or by that of the message that it comes just before. */
export type Point = { checkpoint: string } | { message: string };

type Shown = { name: "rewind"; point: Point } | { name: "forks"; point?: Point } | { name: "delete" } | null;

export const shownDialog = signal<Shown>(null);

function show(shown: Shown): void {
  shownDialog.value = shown;
}

export const dialog = {
  rewind: (point: Point) => show({ name: "rewind", point }),
  forks: (point?: Point) => show({ name: "forks", point }),
  delete: () => show({ name: "delete" }),
  close: () => show(null),
};

export async function checkpointAt(live: Live, point: Point): Promise<Checkpoint> {
  const { checkpoints } = await live.get<{ checkpoints: Checkpoint[] }>("/checkpoints");
  const found = checkpoints.findLast((each) =>
    "message" in point ? each.message === point.message : each.id === point.checkpoint,
  );
  if (!found) throw new Error("this session has no checkpoint there: choose one from the list in Details");
  return found;
}
