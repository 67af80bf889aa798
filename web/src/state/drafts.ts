/** What is in each session's box. A file's bytes are in IndexedDB, and all else is in `stored`. */

import { del, get, set } from "idb-keyval";
import { toast } from "./notices";
import { randomId, read, write } from "./stored";

const MAX_BYTES = 20 * 1024 * 1024;

export interface DraftFile {
  id: string;
  name: string;
  size: number;
}

export interface Draft {
  text: string;
  files: DraftFile[];
}

export function draftOf(session: string): Draft {
  return read<Draft>(`draft:${session}`) ?? { text: "", files: [] };
}

export function changeDraft(session: string, changes: Partial<Draft>): void {
  const draft = { ...draftOf(session), ...changes };
  write(`draft:${session}`, draft.text || draft.files.length ? draft : undefined);
}

/** Put something into the box, after what is there. */
export function addToDraft(session: string, text: string, files: DraftFile[] = []): void {
  const old = draftOf(session);
  changeDraft(session, { text: [old.text, text].filter(Boolean).join("\n\n"), files: [...old.files, ...files] });
}

export async function attach(session: string, files: File[]): Promise<void> {
  for (const file of files) {
    const { name, size } = file;
    if (draftOf(session).files.reduce((sum, each) => sum + each.size, size) > MAX_BYTES) {
      toast(`${name} was not attached: a message's files may have 20 MiB together.`);
      continue;
    }
    const id = randomId(8);
    try {
      // A copy, since the file on disk may change or go.
      await set(id, await file.arrayBuffer());
      addToDraft(session, "", [{ id, name, size }]);
    } catch {
      toast(`${name} was not attached: it is a folder, or it cannot be read or kept.`);
    }
  }
}

export function detach(session: string, file: DraftFile): void {
  changeDraft(session, { files: draftOf(session).files.filter((each) => each.id !== file.id) });
  forget([file]);
}

export function forget(files: DraftFile[]): void {
  for (const file of files) void del(file.id);
}

/** A file as the API takes it. */
export async function encoded({ id, name }: DraftFile): Promise<{ name: string; data: string }> {
  const bytes = await get<ArrayBuffer>(id);
  if (!bytes) throw new Error(`the browser no longer has ${name}: attach it again`);
  const url = await new Promise<string>((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(new Blob([bytes]));
  });
  return { name, data: url.slice(url.indexOf(",") + 1) };
}
