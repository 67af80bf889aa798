import type { FileChange } from "../state/types";
import { visible } from "../state/words";
import { Fold } from "./parts";

const HUNK = /^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/;

/** Each line with its kind. A hunk's own counts tell a removed `-- comment` from a file's heading. */
function linesOf(patch: string): { kind: string; text: string }[] {
  let left = 0;
  return patch
    .replace(/\n$/, "")
    .split("\n")
    .map((text) => {
      const hunk = HUNK.exec(text);
      if (hunk) left = Number(hunk[1] ?? 1) + Number(hunk[2] ?? 1);
      if (hunk || left <= 0 || text.startsWith("\\")) return { kind: "heading", text };
      const kind = text.startsWith("+") ? "added" : text.startsWith("-") ? "removed" : "same";
      left -= kind === "same" ? 2 : 1;
      return { kind, text };
    });
}

/** If the file is `named` beside it, its heading is left out. */
export function Diff({ patch, named }: { patch: string; named?: boolean }) {
  const shown = named ? patch.replace(/^--- .*\n\+\+\+ .*\n/, "") : patch;
  return (
    <pre class="diff">
      {linesOf(visible(shown)).map(({ kind, text }, number) => (
        <span key={number} class={kind}>{`${text}\n`}</span>
      ))}
    </pre>
  );
}

export function DiffSize({ patch }: { patch: string }) {
  const lines = linesOf(patch);
  const number = (kind: string) => lines.filter((line) => line.kind === kind).length;
  return (
    <span class="diff-size">
      <span class="added">+{number("added")}</span> <span class="removed">−{number("removed")}</span>
    </span>
  );
}

export function Changes({ changes }: { changes: FileChange[] }) {
  if (!changes.length) return <p class="faint">No file changes.</p>;
  return changes.map(({ path, change, patch }) => (
    <Fold
      key={path}
      open={changes.length <= 3}
      summary={
        <>
          <code class="clipped">{path}</code> <span class="faint">{change}</span> <DiffSize patch={patch} />
        </>
      }
    >
      {patch && <Diff patch={patch} named />}
    </Fold>
  ));
}
