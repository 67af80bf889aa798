/** The sessions, those that need a person first. */

import { useEffect, useState } from "preact/hooks";
import { account, may, placeIn, signOut } from "../state/account";
import { linkTo, openAtFirst, openId, openSession } from "../state/address";
import { call, token } from "../state/api";
import { draftOf } from "../state/drafts";
import { allSessions, freshId, hasMany, listChanged, listSessions, matching, needing } from "../state/sessions";
import type { Status } from "../state/types";
import { unsentOf } from "../state/unsent";
import { duration, now, standing } from "../state/words";
import { focusBox, useLoaded } from "./hooks";
import { Badge, Button, Dialog, Loading } from "./parts";

const GROUPS = { needs: "Needs you", working: "Working", rest: "Idle" };
const MAX_ROWS = 200;

export function Sidebar({ shown, close }: { shown: boolean; close: () => void }) {
  const [link, setLink] = useState<string>();
  const { me, welcome } = account.value ?? {};

  async function makeLink() {
    const { fragment } = await call<{ fragment: string }>("POST", "/web/links");
    setLink(location.origin + location.pathname + fragment);
  }

  return (
    <>
      <nav aria-label="Sessions" class={shown ? "shown" : ""} onKeyDown={(event) => event.key === "Escape" && close()}>
        <div class="bar">
          <img src="web/static/icon.svg" alt="" width={24} height={24} />
          <p class="clipped brand">
            <b>midrun</b> <span class="faint">{welcome?.place}</span>
          </p>
          <Button class="quiet list-button" icon="close" label="Close the list" run={close} />
        </div>
        {hasMany() && may("send") && (
          <Button class="new" icon="plus" run={() => [openSession(freshId()), close(), focusBox()]}>
            New session
          </Button>
        )}
        {hasMany() ? <List close={close} /> : <span class="gap" />}
        <div class="account">
          <span class="clipped faint" title={`It may: ${me?.scopes.join(", ")}`}>
            {me?.name}
          </span>
          {token.value && (
            <>
              <Button class="quiet" run={makeLink}>
                Sign-in link
              </Button>
              <Button class="quiet" run={signOut}>
                Sign out
              </Button>
            </>
          )}
        </div>
      </nav>
      {link && (
        <Dialog title="Sign in another browser" close={() => setLink(undefined)}>
          <p>This link works once, within ten minutes. Whoever opens it can do all that you can.</p>
          <input aria-label="Link" readOnly value={link} onFocus={(event) => event.currentTarget.select()} />
        </Dialog>
      )}
    </>
  );
}

function List({ close }: { close: () => void }) {
  const [query, setQuery] = useState("");
  const searching = query.trim() !== "";
  const listed = useLoaded(listSessions, [openId.value, listChanged.value], 3);
  const older = useLoaded(async () => (searching && listed.data?.more ? allSessions() : []), [searching]);

  const known = listed.data?.sessions;
  useEffect(() => {
    if (!known) return;
    const first = known.find((each) => standing(each).group === "needs") ?? known.find((each) => !each.lead);
    openAtFirst(() => first?.id ?? freshId());
    needing.value = known.filter((each) => standing(each).group === "needs").map((each) => each.id);
    return () => {
      needing.value = [];
    };
  }, [known]);

  function shown(latest: Status[]): Status[] {
    const ids = new Set(latest.map((each) => each.id));
    const all = [...latest, ...(older.data ?? []).filter((each) => !ids.has(each.id))];
    if (searching) return matching(all, query, (each) => standing(each).words).slice(0, MAX_ROWS);
    return latest.filter((each) => !each.lead || each.id === openId.value || standing(each).group === "needs");
  }

  return (
    <>
      <input
        type="search"
        aria-label="Search sessions"
        placeholder="Search"
        value={query}
        onInput={(event) => setQuery(event.currentTarget.value)}
      />
      <div class="sessions">
        <Loading of={listed}>
          {({ sessions, more }) => {
            const found = shown(sessions);
            if (!found.length)
              return <p class="faint">{searching ? "No title, id or state has that." : "No sessions yet."}</p>;
            return (
              <>
                {Object.entries(GROUPS).map(([group, heading]) => (
                  <Group
                    key={group}
                    heading={heading}
                    close={close}
                    of={found.filter((each) => standing(each).group === group)}
                  />
                ))}
                {more && !searching && <p class="faint">Search finds older ones.</p>}
              </>
            );
          }}
        </Loading>
      </div>
    </>
  );
}

function Group({ heading, of, close }: { heading: string; of: Status[]; close: () => void }) {
  if (!of.length) return null;
  return (
    <>
      <h2>{heading}</h2>
      <ul aria-label={heading}>
        {of.map((status) => (
          <li key={status.id}>
            <a href={linkTo(status.id)} aria-current={status.id === openId.value ? "page" : undefined} onClick={close}>
              <span class="clipped" dir="auto">
                {status.title || status.id}
              </span>
              <span class="facts">
                {standing(status).group === "needs" && <Badge status={status} />}
                <span class="clipped faint">{facts(status)}</span>
              </span>
            </a>
          </li>
        ))}
      </ul>
    </>
  );
}

function facts({ id, lead, forked_from, queued, updated, waiting, state }: Status): string {
  const age = now.peek() - (updated ?? 0);
  return [
    lead ? "teammate" : forked_from && "fork",
    queued && `${queued} queued`,
    unsentOf(id).length ? "unsent" : id !== openId.value && draftOf(placeIn(id)).text && "draft",
    state === "busy" && waiting?.on === "tool" ? waiting.summary : age < 120 ? "just now" : `${duration(age)} ago`,
  ]
    .filter(Boolean)
    .join(" · ");
}
