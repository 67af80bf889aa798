/** The page's words for a state, a wait and a cost. They follow `midrun.apps.display.wording`. */

import { signal } from "@preact/signals";
import { stringify } from "./json";
import type { CompactionEnded, Fate, Message, Schedule, SessionEvent, Status, Usage, Waiting } from "./types";

/** Unix time. What reads it is redrawn each second. */
export const now = signal(Date.now() / 1000);

setInterval(() => {
  now.value = Date.now() / 1000;
}, 1000);

export function kindOf(message: Message): "interrupt" | "steer" | "follow-up" | "note" {
  if (message.priority === "note") return "note";
  return message.interrupt ? "interrupt" : message.priority === "steering" ? "steer" : "follow-up";
}

export function awaited({ on, summary }: Waiting): string {
  if (on === "approval") return `approval of ${summary}`;
  if (on === "question") return `an answer to ${summary}`;
  if (on === "background") return `${summary} in the background`;
  return on === "provider" ? "the provider's wait" : summary;
}

export interface Standing {
  group: "needs" | "working" | "rest";
  words: string;
}

export function standing(status: Status): Standing {
  const needs = (words: string): Standing => ({ group: "needs", words });
  if (status.state === "damaged") return needs("Damaged");
  if (status.approvals.length) return needs(`${count(status.approvals.length, "approval")} waiting`);
  if (status.questions.length) return needs(`${count(status.questions.length, "question")} waiting`);
  if (status.silent) return needs("Its worker does not answer");
  if (status.state === "paused") return needs("Paused");
  if (status.state === "idle" && status.error) return needs("Failed");
  if (status.stuck) return needs("Outbox stuck");
  if (status.state === "busy") return { group: "working", words: "Working" };
  return status.held ? needs(`${count(status.held, "message")} held`) : { group: "rest", words: "Idle" };
}

/** What a screen reader is told of an event. A reply is read once it is whole. */
export function spoken(event: SessionEvent): string | undefined {
  if (event.type === "message" && event.state !== "claimed") {
    return `${event.delivery === "started" ? "Message" : kindOf(event)} ${event.state}: ${brief(event.text)}`;
  }
  if (event.type === "approval_requested") return `Approval needed: ${event.summary}`;
  if (event.type === "question_asked") return `Answer needed: ${event.summary}`;
  if (event.type !== "turn_ended") return undefined;
  if (event.outcome === "answered") return `The agent answered: ${brief(asText(event.output), 1000)}`;
  return `The turn ended: ${event.outcome}. ${event.error ?? ""}`;
}

export function duration(seconds: number): string {
  if (seconds < 120) return `${Math.max(Math.round(seconds), 0)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

/** Exactly, as in `2 h 30 min`. */
function interval(seconds: number): string {
  const parts = {
    d: Math.floor(seconds / 86_400),
    h: Math.floor(seconds / 3600) % 24,
    min: Math.floor(seconds / 60) % 60,
    s: Number((seconds % 60).toFixed(3)),
  };
  return Object.entries(parts)
    .flatMap(([unit, number]) => (number ? [`${number} ${unit}`] : []))
    .join(" ");
}

/** As in `in 5 min, then every 2 h 30 min, 3 more times`. */
export function timing({ due, cron, every, max_fires, fired, timezone }: Schedule): string {
  const next = `in ${duration(due - now.value)}`;
  const later = max_fires === null ? null : max_fires - fired - 1;
  if (!(every || cron) || later === 0) return `${next}, ${fired ? "for the last time" : "once"}`;
  const pattern = every ? `every ${interval(every)}` : `by ${cron} in ${timezone ?? "UTC"}`;
  return `${next}, then ${pattern}${later ? `, ${count(later, "more time")}` : ""}`;
}

export const FATES: Record<Fate, string> = {
  ran: "done",
  failed: "failed",
  refused: "refused",
  never_started: "never started",
  held_back: "held back for a steer",
  interrupted: "interrupted",
  still_running: "cut off, but may still finish",
};

export function compactionResult({ outcome, error }: CompactionEnded): string {
  if (outcome === "failed") return `It could not be compacted, and is as it was: ${error}`;
  return outcome === "compacted" ? "Compacted." : "There is nothing to compact.";
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function short(number: number): string {
  return number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
}

export function dollars(amount: number): string {
  return `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`;
}

/** Its cost or, if the model's price is not known, its tokens. */
export function spent(usage: Usage): string {
  return usage.cost === null ? `${short(usage.input_tokens + usage.output_tokens)} tokens` : dollars(usage.cost);
}

export function brief(text: string, length = 80): string {
  const line = text.replace(/\s+/g, " ").trim();
  return line.length > length ? `${[...line].slice(0, length - 1).join("")}…` : line;
}

export function asText(value: unknown): string {
  return typeof value === "string" ? value : stringify(value ?? null, 2);
}

/** Spell out the characters that could hide or reorder part of a command. */
export function visible(text: string): string {
  return text.replace(
    /(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff]/gu,
    (hidden) => `\\u${hidden.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** A reply's kind repeats its destination, after a colon. */
export function effectName(kind: string, target: string): string {
  return `${kind.split(":")[0]} to ${target}`;
}
