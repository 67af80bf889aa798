/** Going back, and merging. Each shows what it would do before it does it, and can be undone. */

import { useState } from "preact/hooks";
import { addToDraft } from "../state/drafts";
import type { Live } from "../state/live";
import { toast } from "../state/notices";
import type { FileNote, Move } from "../state/types";
import { brief, count } from "../state/words";
import { Changes } from "./Diff";
import { checkpointAt, dialog, type Point } from "./dialogs";
import { useLoaded } from "./hooks";
import { Button, Dialog, Loading } from "./parts";

const WHAT = {
  "The conversation and the files": { conversation: true, files: true },
  "Only the conversation": { conversation: true, files: false },
  "Only the files": { conversation: false, files: true },
};

export function RewindDialog({ live, point }: { live: Live; point: Point }) {
  const checkpoint = useLoaded(() => checkpointAt(live, point), [point]);
  const [what, setWhat] = useState<keyof typeof WHAT>("The conversation and the files");
  return (
    <Dialog title="Rewind" close={dialog.close}>
      <Loading of={checkpoint}>
        {({ id, kind, text, files }) => (
          <>
            <p>
              {kind === "message" ? "To just before" : "To"} <b dir="auto">{brief(text, 200)}</b>
            </p>
            {files && (
              <fieldset>
                <legend>Take back</legend>
                {(Object.keys(WHAT) as (keyof typeof WHAT)[]).map((each) => (
                  <label key={each}>
                    <input type="radio" name="what" checked={each === what} onChange={() => setWhat(each)} />
                    {each}
                  </label>
                ))}
              </fieldset>
            )}
            <Preview
              key={what}
              live={live}
              verb="Rewind"
              body={{ checkpoint: id, ...WHAT[what], ...(!files && { files }) }}
            />
          </>
        )}
      </Loading>
    </Dialog>
  );
}

interface PreviewProps {
  live: Live;
  verb: "Rewind" | "Merge";
  body: { conversation?: boolean; [name: string]: unknown };
}

export function Preview({ live, verb, body }: PreviewProps) {
  const post = (more: object) => live.act<Move>("POST", `/${verb.toLowerCase()}`, { ...body, ...more });
  const preview = useLoaded(() => post({ preview: true }), []);

  async function move(on_conflict: string) {
    const { undo, text } = await post({ on_conflict });
    dialog.close();
    if (text && body.conversation) addToDraft(live.id, text);
    const action = undo ? { label: "Undo", run: () => dialog.rewind({ checkpoint: undo }) } : undefined;
    toast(verb === "Rewind" ? "Rewound." : "Merged.", action);
  }

  return (
    <Loading of={preview}>
      {({ changes, conflicts, left, lasting, held, moved_on }) => (
        <>
          <Changes changes={changes} />
          <Listed heading="These files conflict" items={conflicts.map(noted)} />
          <Listed heading="Left as they are" items={left.map(noted)} />
          <Listed heading="Cannot be taken back" items={lasting} />
          {moved_on && body.conversation && (
            <p>What was said here since the fork is set aside, and can be brought back.</p>
          )}
          {held.length > 0 && <p>{count(held.length, "waiting message")} will be held until you resume.</p>}
          <div class="choices">
            <Button class="primary" run={() => move(conflicts.length ? "keep" : "refuse")}>
              {conflicts.length ? `${verb}, and keep those files` : verb}
            </Button>
            {conflicts.length > 0 && <Button run={() => move("overwrite")}>{verb}, and overwrite them</Button>}
          </div>
        </>
      )}
    </Loading>
  );
}

function noted({ path, reason }: FileNote): string {
  return `${path}: ${reason}`;
}

function Listed({ heading, items }: { heading: string; items: string[] }) {
  if (!items.length) return null;
  return (
    <div>
      <h3>{heading}</h3>
      <ul>
        {items.map((item, number) => (
          <li key={number}>{item}</li>
        ))}
      </ul>
    </div>
  );
}
