/** Passing words to the user: a toast for the eye, and announcements for a screen reader. */

import { signal } from "@preact/signals";

export interface Toast {
  text: string;
  action?: { label: string; run: () => unknown };
}

export const shownToast = signal<Toast | null>(null);
export const announcements = signal<{ id: number; text: string }[]>([]);

export function toast(text: string, action?: Toast["action"]): void {
  shownToast.value = { text, action };
}

export function announce(text: string): void {
  const recent = announcements.peek().slice(-4);
  announcements.value = [...recent, { id: (recent.at(-1)?.id ?? 0) + 1, text }];
}

/** The server's errors start in lower case, and have no full stop. */
export function sentence(error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
}

/** Do what the user asked for, and tell them if it is refused. */
export async function attempt(action: () => unknown): Promise<void> {
  try {
    await action();
  } catch (error) {
    toast(sentence(error));
  }
}
