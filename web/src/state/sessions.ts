/** The list of sessions, and which one is open. */

import { signal } from "@preact/signals";
import { account, may } from "./account";
import { call } from "./api";
import { randomId, read, write } from "./stored";
import type { Status } from "./types";

const LATEST = 100;
const SEARCHED = 10_000;
const NEEDING = ["parked", "failed", "paused", "held", "stuck"];

interface Page {
  sessions: Status[];
  next?: string;
}

/** Goes up when the open session's place in the list is known to have changed. */
export const listChanged = signal(0);
export const openId = signal(idInAddress());

addEventListener("hashchange", () => {
  openId.value = idInAddress() ?? openId.peek();
});

function idInAddress(): string | null {
  return new URLSearchParams(location.hash.slice(1)).get("session");
}

export function linkTo(id: string): string {
  return `#${new URLSearchParams({ session: id })}`;
}

export function openSession(id: string): void {
  location.hash = linkTo(id);
}

/** Open it, unless one is open or the address has just come to name one. */
export function openAtFirst(id: () => string): void {
  if (!openId.peek() && !idInAddress()) location.replace(linkTo(id()));
}

export function hasMany(): boolean {
  return !account.value?.only && Boolean(account.value?.me.sessions.includes("*"));
}

/** An id that the token opens. It stays the same until it is used, so that its draft can be found again. */
export function freshId(): string {
  const pattern = account.peek()?.me.sessions ?? "*";
  const id = read<string>(`fresh:${pattern}`) ?? pattern.replaceAll("*", randomId(4));
  write(`fresh:${pattern}`, id);
  return id;
}

export function noteUsed(id: string): void {
  const key = `fresh:${account.peek()?.me.sessions}`;
  if (read(key) === id) write(key, undefined);
}

/** The latest sessions, and any older ones that need a person. */
export async function listSessions(): Promise<{ sessions: Status[]; more: boolean }> {
  if (!may("read")) return { sessions: [], more: false };
  const latest = await call<Page>("GET", `/sessions?limit=${LATEST}`);
  const older = (latest.next ? NEEDING : []).map((state) =>
    call<Page>("GET", `/sessions?state=${state}&after=${latest.next}`),
  );
  const found = [latest, ...(await Promise.all(older))].flatMap((page) => page.sessions);
  return { sessions: [...new Map(found.map((each) => [each.id, each])).values()], more: Boolean(latest.next) };
}

export async function allSessions(): Promise<Status[]> {
  return (await call<Page>("GET", `/sessions?limit=${SEARCHED}`)).sessions;
}

/** Whatever the letter case, accents and order of the words. */
export function matching(sessions: Status[], query: string, more: (status: Status) => string): Status[] {
  const plain = (text: string) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const words = plain(query).split(/\s+/);
  return sessions.filter((each) => {
    const text = plain(`${each.title} ${each.id} ${more(each)}`);
    return words.every((word) => text.includes(word));
  });
}
