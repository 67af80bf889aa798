import { useEffect, useState } from "preact/hooks";
import { ApiError, pause } from "../state/api";
import { sentence } from "../state/notices";

export interface Loaded<T> {
  data?: T;
  error?: string;
}

/** Load something whenever `inputs` change and, given `seconds`, again that often while the tab is in view. */
export function useLoaded<T>(load: () => Promise<T>, inputs: unknown[], seconds?: number): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    let wanted = true;
    void (async () => {
      while (wanted) {
        let wait = seconds;
        try {
          const data = await load();
          if (wanted) setLoaded({ data });
        } catch (error) {
          if (wanted) setLoaded(({ data }) => ({ data: seconds ? data : undefined, error: sentence(error) }));
          if (error instanceof ApiError && error.retrySeconds) wait = Math.max(error.retrySeconds, seconds ?? 0);
        }
        if (!wait) return;
        do await pause(wait);
        while (wanted && document.hidden);
      }
    })();
    return () => {
      wanted = false;
    };
  }, inputs);
  return loaded;
}

export function focusBox(): void {
  document.getElementById("box")?.focus();
}

/** Enter, unless it makes a new line or picks a word in an input method. */
export function isSubmit(event: KeyboardEvent): boolean {
  const isTouch = matchMedia("(pointer: coarse)").matches;
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  const composing = event.isComposing || event.keyCode === 229;
  return event.key === "Enter" && !composing && (modified || !(event.shiftKey || isTouch));
}
