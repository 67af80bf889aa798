/** One session: its conversation, what is ahead of it, and the box. */

import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { account, may } from "../state/account";
import { Live } from "../state/live";
import { hasMany, listChanged } from "../state/sessions";
import type { Status } from "../state/types";
import { spent, standing } from "../state/words";
import { Asks } from "./Asks";
import { Composer } from "./Composer";
import { DeleteDialog, Details } from "./Details";
import { dialog, shownDialog } from "./dialogs";
import { Entries } from "./Entries";
import { ForksDialog } from "./Forks";
import { Now } from "./Now";
import { Badge, Button, SessionLink } from "./parts";
import { Queue } from "./Queue";
import { RewindDialog } from "./Rewind";
import { Around } from "./Surroundings";

export function SessionView({ id, showList }: { id: string; showList: () => void }) {
  const live = useMemo(() => new Live(id), [id]);
  const reads = may("read");
  useEffect(() => (reads ? live.open() : undefined), [live, reads]);
  useEffect(() => dialog.close, []);
  const [details, setDetails] = useState(false);
  const [scrolledUp, setScrolledUp] = useState(false);
  const scroller = useRef<HTMLElement>(null);
  const toEnd = () => scroller.current?.scrollTo(0, 0);

  const status = live.status.value;
  const trouble = live.trouble.value;
  const shown = shownDialog.value;
  const used = status?.last_event ? status : null;
  const title = status?.title || (status && !used ? "New session" : id);
  const parent = status?.lead ?? status?.forked_from;
  const notice = account.value?.welcome.notice;
  useEffect(() => {
    if (used) listChanged.value++;
  }, [used && standing(used).words]);
  document.title = `${status && standing(status).group === "needs" ? "● " : ""}${title} · midrun`;

  return (
    <>
      <main data-session={id}>
        <header class="bar">
          <Button class="quiet list-button" icon="menu" label={hasMany() ? "Sessions" : "Menu"} run={showList} />
          <h1 class="clipped" dir="auto">
            {title}
          </h1>
          {parent && <SessionLink id={parent}>{status?.lead ? "Its lead" : "Its parent"}</SessionLink>}
          {used && <Badge status={used} />}
          {used && used.usage.requests > 0 && <span class="faint cost">{spent(used.usage)}</span>}
          {status && (
            <Button class="quiet" icon="panel" label="Details" expanded={details} run={() => setDetails(!details)} />
          )}
        </header>
        {notice && <p class="banner">{notice}</p>}
        <div role="alert">
          {trouble && (
            <p class="banner trouble">
              {trouble.text} {trouble.passing && "Trying again. What you write is kept, and is sent once it is back."}
              {!trouble.passing && may("admin") && <Button run={dialog.delete}>Delete this session</Button>}
            </p>
          )}
        </div>
        <section
          class="past"
          ref={scroller}
          aria-label="Conversation"
          // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it.
          tabIndex={0}
          onScroll={(event) => setScrolledUp(event.currentTarget.scrollTop < -200)}
        >
          {used || live.conversation.value.rows.value.length ? <Entries live={live} /> : <Blank status={status} />}
        </section>
        <div class="dock">
          {scrolledUp && <Button class="to-end" icon="down" label="Go to the end" run={toEnd} />}
          <section class="ahead" aria-label="Queue">
            {status && <Now live={live} status={status} />}
            {status && <Asks live={live} status={status} />}
            <Queue live={live} status={status} />
          </section>
          {used && <Around live={live} status={used} showDetails={() => setDetails(true)} />}
          {may("send") ? (
            <Composer id={id} status={status} sent={toEnd} />
          ) : (
            <p class="composer faint">Your token cannot send messages. That needs the send scope.</p>
          )}
        </div>
      </main>
      {details && status && <Details live={live} status={status} close={() => setDetails(false)} />}
      {shown?.name === "rewind" && <RewindDialog live={live} point={shown.point} />}
      {shown?.name === "forks" && <ForksDialog live={live} point={shown.point} />}
      {shown?.name === "delete" && <DeleteDialog live={live} />}
    </>
  );
}

function Blank({ status }: { status: Status | null }) {
  if (!may("read")) return <p class="blank faint">Your token cannot read sessions, so no answer is shown here.</p>;
  if (!status) return <p class="blank faint">Loading the conversation…</p>;
  return (
    <div class="blank">
      <h2>Give the agent a task. Then keep talking.</h2>
      <dl class="legend">
        <div class="interrupt">
          <dt>Interrupt</dt>
          <dd>Cuts off the current step, and goes in at once.</dd>
        </div>
        <div class="steer">
          <dt>Steer</dt>
          <dd>Reaches the model before its next request.</dd>
        </div>
        <div class="follow-up">
          <dt>Follow up</dt>
          <dd>Waits until the agent would stop.</dd>
        </div>
      </dl>
    </div>
  );
}
