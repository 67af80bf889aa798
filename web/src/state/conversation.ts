/**
 * Folds events into the entries that are shown, as `midrun.apps.display.conversation` does for the other views.
 *
 * Each entry is a signal, so a new word redraws only its own.
 */

import { type Signal, signal } from "@preact/signals";
import type { Message, Said, SessionEvent, StoredFile, ToolEnded, ToolStarted } from "./types";
import { asText, compactionResult, effectName, kindOf } from "./words";

const PROGRESS_CHARS = 8000;

/** `names` are those of attachments whose contents have yet to be fetched. */
export type Landing = Said & { claimed?: boolean; names?: string[]; subagent?: string | null };
export type Tool = ToolStarted & { progress?: string; ended?: ToolEnded };
export type Entry =
  | Landing
  | Tool
  | { type: "text" | "thinking" | "output"; text: string }
  | { type: "note"; text: string; bad?: boolean }
  | { type: "file"; files: StoredFile[]; text?: string };

export interface Row {
  key: number;
  entry: Signal<Entry>;
}

let rowsMade = 0;

export class Conversation {
  readonly rows = signal<Row[]>([]);
  private landings = new Map<string, Signal<Landing>>();
  private openTools = new Map<string, Signal<Tool>>();
  /** Results whose calls are on a page that has not been loaded. */
  private orphans: ToolEnded[] = [];
  /** Whether text has come since the last call or answer, and so the next answer has been shown already. */
  private hasText = false;
  private hasAnswered = false;
  /** The entry that more text or thinking of the same response goes into. */
  private writing: Signal<Entry> | undefined;

  constructor(history: SessionEvent[]) {
    for (const event of history) this.apply(event);
  }

  prepend(history: SessionEvent[]): void {
    const earlier = new Conversation([...history, ...this.orphans]);
    this.orphans = earlier.orphans;
    this.rows.value = [...earlier.rows.peek(), ...this.rows.peek()];
  }

  apply(event: SessionEvent): void {
    switch (event.type) {
      case "said": {
        const landing = this.add<Landing>(event);
        for (const id of event.ids) this.landings.set(id, landing);
        break;
      }
      case "step":
      case "waiting":
        if (event.type !== "waiting" || event.on === "model") this.writing = undefined;
        break;
      case "message":
        this.land(event);
        break;
      case "text":
      case "thinking":
        this.write(event.type, event.text);
        break;
      case "text_discarded":
        this.discard(event.chars);
        break;
      case "file":
        this.add(event);
        break;
      case "tool_started": // A parked call starts again.
        if (!event.subagent) this.hasText = false;
        if (!this.openTools.has(event.call_id)) this.openTools.set(event.call_id, this.add<Tool>(event));
        break;
      case "tool_progress": {
        const tool = this.openTools.get(event.call_id);
        if (tool) change(tool, { progress: ((tool.peek().progress ?? "") + event.text).slice(-PROGRESS_CHARS) });
        break;
      }
      case "tool_ended":
        this.endTool(event);
        break;
      case "turn_started":
        this.hasText = this.hasAnswered = false;
        break;
      case "answered":
        this.answer(event.output);
        break;
      case "turn_ended":
        this.endTurn(event.outcome, event.output, event.error);
        break;
      default: {
        const note = noteOn(event);
        if (note) this.add({ type: "note", ...note });
      }
    }
  }

  /** Take from the stored history what events leave out: files, and the end of a long message. */
  complete(history: SessionEvent[]): void {
    const recent = this.rows.peek().slice(-2 * history.length);
    const entries = recent.map((row) => row.entry);
    for (const stored of history) {
      if (stored.type === "said" && stored.ids.length === 1) {
        const landing = this.landings.get(stored.ids[0] ?? "");
        const { text, texts, links, files } = stored;
        if (landing?.peek().names) change(landing, { text, texts, links, files, names: undefined });
      } else if (stored.type === "tool_ended" && stored.files) {
        const tool = entries.findLast(({ value }) => value.type === "tool_started" && value.call_id === stored.call_id);
        if (tool) change(tool as Signal<Tool>, { ended: stored });
      } else if (stored.type === "file" && stored.files.length) {
        const at = stored.files[0]?.at;
        if (!entries.some(({ value }) => value.type === "file" && value.files[0]?.at === at)) this.add(stored);
      }
    }
  }

  private add<T extends Entry>(value: T): Signal<T> {
    const entry = signal(value);
    this.rows.value = [...this.rows.peek(), { key: rowsMade++, entry }];
    return entry;
  }

  private remove(entry: Signal<Entry>): void {
    this.rows.value = this.rows.peek().filter((row) => row.entry !== entry);
  }

  private land(message: Message): void {
    const { id, state, source, text, subagent } = message;
    const landing = this.landings.get(id);
    if (state === "claimed" || state === "delivered") {
      const claimed = state === "claimed";
      if (landing) {
        change(landing, { claimed });
        return;
      }
      const kind = message.delivery === "started" ? "opening" : kindOf(message);
      const said: Said = { type: "said", ids: [id], kind, source, text, texts: [], links: [], files: [] };
      this.landings.set(id, this.add<Landing>({ ...said, claimed, subagent, names: message.attachments }));
    } else if (landing?.peek().claimed) {
      // The model did not answer it, so it is no part of the conversation.
      this.remove(landing);
      for (const each of landing.peek().ids) this.landings.delete(each);
    }
    if (state === "withdrawn" && subagent && message.error) {
      this.add({ type: "note", text: `Not delivered, since ${message.error}: ${text}`, bad: true });
    }
  }

  private write(type: "text" | "thinking", text: string): void {
    this.hasText ||= type === "text";
    const last = this.rows.peek().at(-1)?.entry;
    const before = last?.peek();
    if (last && last === this.writing && before?.type === type) last.value = { type, text: before.text + text };
    else this.writing = this.add<Entry>({ type, text });
  }

  /** The server counts code points. */
  private discard(chars: number): void {
    this.hasText = false;
    let left = chars;
    for (const { entry } of this.rows.peek().toReversed()) {
      const value = entry.peek();
      if (left <= 0) break;
      if (value.type !== "text") continue;
      const points = [...value.text];
      if (points.length > left) entry.value = { type: "text", text: points.slice(0, -left).join("") };
      else this.remove(entry);
      left -= points.length;
    }
  }

  private endTool(ended: ToolEnded): void {
    const tool = this.openTools.get(ended.call_id);
    if (tool) change(tool, { ended, progress: undefined });
    else this.orphans.push(ended);
    this.openTools.delete(ended.call_id);
  }

  private endTurn(outcome: string, output: unknown, error: string | null): void {
    for (const call_id of this.openTools.keys()) {
      this.endTool({ type: "tool_ended", call_id, fate: "interrupted", output: "", diff: null });
    }
    if (outcome === "failed") this.add({ type: "note", text: `The turn failed. ${error}`, bad: true });
    else if (outcome !== "answered") this.add({ type: "note", text: `The turn was ${outcome}.` });
    else if (!this.hasAnswered) this.answer(output);
    this.writing = undefined;
  }

  private answer(output: unknown): void {
    if (typeof output === "string") {
      if (output && !this.hasText) this.add({ type: "text", text: output });
    } else if (output !== null) this.add({ type: "output", text: asText(output) });
    this.hasText = false;
    this.hasAnswered = true;
    this.writing = undefined;
  }
}

function change<T>(entry: Signal<T>, changes: Partial<T>): void {
  entry.value = { ...entry.peek(), ...changes };
}

function noteOn(event: SessionEvent): { text: string; bad?: boolean } | undefined {
  switch (event.type) {
    case "notice":
    case "team_changed":
      return { text: event.text };
    case "subagent":
      return { text: event.running ? `A subagent took on: ${event.task}` : "The subagent ended." };
    case "approval_resolved": {
      if (event.approved === null) return { text: "The turn moved on with no answer, so the call did not run." };
      const by = event.by && event.by !== "admin" ? ` by ${event.by}` : "";
      return { text: `${event.approved ? "Allowed" : "Refused"}${by}${event.reason ? `: ${event.reason}` : "."}` };
    }
    case "effect_failed":
      return { text: `The ${effectName(event.kind, event.target)} ${event.state}. ${event.error ?? ""}`, bad: true };
    case "compaction_ended":
      return event.outcome === "failed" ? { text: compactionResult(event), bad: true } : undefined;
    case "background":
      return event.state === "timed_out" ? { text: `No result came in time: ${event.summary}`, bad: true } : undefined;
    case "store_trouble":
      return { text: event.error, bad: true };
  }
}
