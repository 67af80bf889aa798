/** What works beside a session or is owed by it: teammates, forks, monitors, schedules and the outbox. */

import { useEffect, useState } from "preact/hooks";
import { may } from "../state/account";
import type { Live } from "../state/live";
import type { Effect, Fork, Monitor, Schedule, Status, Team } from "../state/types";
import { count, effectName, standing, timing } from "../state/words";
import { useJobs } from "./Background";
import { useLoaded } from "./hooks";
import { Badge, Button, Loading, SessionLink } from "./parts";

interface Props {
  live: Live;
  status: Status;
}

/** One of the session's lists. It is read again when an event or an action may have changed it. */
function useList<T>(live: Live, name: string, seconds?: number) {
  return useLoaded(
    async () => (await live.get<Record<string, T>>(`/${name}`))[name] as T,
    [live.changes.value, seconds],
    seconds,
  );
}

/** A line above the box, so that nothing that needs a person is hidden in the details. */
export function Around({ live, status, showDetails }: Props & { showDetails: () => void }) {
  const [leads, setLeads] = useState(false); // What a member does is no event of its lead's.
  const team = useList<Team | null>(live, "team", leads ? 2 : undefined).data;
  useEffect(() => setLeads(Boolean(team)), [team]);
  const monitors = useList<Monitor[]>(live, "monitors").data?.filter(isLive).length;
  const schedules = useList<Schedule[]>(live, "schedules").data?.length;
  const jobs = useJobs(live, status, 10).filter((job) => job.state === "running").length;
  const numbers = {
    "running job": jobs,
    "awaited result": status.background.length,
    monitor: monitors,
    schedule: schedules,
  };
  return (
    <div class="around">
      {status.stuck > 0 && (
        <Button class="chip needs" run={showDetails}>
          {count(status.stuck, "effect")} stuck in the outbox
        </Button>
      )}
      {team?.members.map(({ name, session, status }) => (
        <SessionLink key={session} id={session}>
          <span class={`chip badge ${standing(status).group}`}>
            {name}: {standing(status).words.toLowerCase()}
          </span>
        </SessionLink>
      ))}
      {Object.entries(numbers).map(([noun, number]) =>
        number ? (
          <Button key={noun} class="chip" run={showDetails}>
            {count(number, noun)}
          </Button>
        ) : null,
      )}
    </div>
  );
}

function isLive(monitor: Monitor): boolean {
  return monitor.state === "starting" || monitor.state === "running";
}

export function Outbox({ live }: { live: Live }) {
  const { data } = useLoaded(() => live.get<{ effects: Effect[] }>("/outbox"), [live.changes.value], 5);
  const stuck = data?.effects.filter((each) => each.state !== "sent" && each.error);
  if (!stuck?.length) return null;
  return (
    <section aria-label="Outbox">
      <h3>Stuck in the outbox</h3>
      {stuck.map(({ id, kind, target, state, attempts, error }) => (
        <div key={id} class="item">
          <p>
            <b>The {effectName(kind, target)}</b> {state === "pending" ? "is still being tried" : state}, after{" "}
            {count(attempts, "attempt")}.<span class="problem"> {error}</span>
          </p>
          {may("control") && (
            <div class="choices">
              <Button run={() => live.act("POST", `/outbox/${encodeURIComponent(id)}/retry`)}>Try again</Button>
              <Button run={() => askToDrop(live, id, effectName(kind, target))}>Drop</Button>
            </div>
          )}
        </div>
      ))}
    </section>
  );
}

function askToDrop(live: Live, id: string, what: string): void {
  live.confirm({
    title: `Drop the ${what}?`,
    text: "It is never sent, and cannot be tried again.",
    verb: "Drop it for good",
    run: () => live.act("DELETE", `/outbox/${encodeURIComponent(id)}`),
  });
}

function askToDissolve(live: Live): void {
  live.confirm({
    title: "Dissolve the team?",
    text: "Its members stop work, and the team and its task list cannot be brought back.",
    verb: "Dissolve it for good",
    run: () => live.act("DELETE", "/team"),
  });
}

export function Teammates({ live }: { live: Live }) {
  const team = useList<Team | null>(live, "team", 2).data;
  if (!team) return null;
  return (
    <section aria-label="Team">
      <h3>Team {team.name}</h3>
      {team.members.map(({ name, role, session, state, status }) => (
        <div key={session} class="item">
          <p>
            <SessionLink id={session}>{name}</SessionLink> <span class="faint">{role}</span>
          </p>
          {state === "gone" ? <span class="faint">gone</span> : <Badge status={status} />}
        </div>
      ))}
      {team.tasks.map(({ id, description, state, owner }) => (
        <div key={id} class="item">
          <p>
            {id}. {description}
          </p>
          <span class="faint">{owner ? `${state} by ${owner}` : state}</span>
        </div>
      ))}
      {may("control") && <Button run={() => askToDissolve(live)}>Dissolve the team</Button>}
    </section>
  );
}

export function ForkList({ live }: { live: Live }) {
  const forks = useList<Fork[]>(live, "forks").data ?? [];
  if (!forks.length && !may("control")) return null;
  return (
    <section aria-label="Forks">
      <h3>Forks</h3>
      <Button icon="fork" run={() => live.show({ name: "forks" })}>
        {forks.length ? `Compare ${count(forks.length, "fork")}` : "Try another way in a fork"}
      </Button>
    </section>
  );
}

export function Monitors({ live }: { live: Live }) {
  const monitors = useList<Monitor[]>(live, "monitors", 5).data;
  if (!monitors?.length) return null;
  return (
    <section aria-label="Monitors">
      <h3>Monitors</h3>
      {monitors.map((monitor) => (
        <div key={monitor.id} class="item">
          <p>
            <b>{monitor.label}</b> <code>{monitor.command}</code>
            <br />
            <span class="faint">
              {monitor.state === "starting" ? "waits for a worker" : monitor.state}
              {monitor.exit_code !== null && ` with ${monitor.exit_code}`}, {count(monitor.lines, "line")}
            </span>
            <span class="problem"> {monitor.error}</span>
          </p>
          {may("control") && isLive(monitor) && (
            <Button label={`Stop ${monitor.label}`} run={() => live.act("DELETE", `/monitors/${monitor.id}`)}>
              Stop
            </Button>
          )}
        </div>
      ))}
    </section>
  );
}

export function Schedules({ live }: { live: Live }) {
  const schedules = useList<Schedule[]>(live, "schedules");
  if (!schedules.data?.length) return null;
  return (
    <section aria-label="Schedules">
      <h3>Schedules</h3>
      <Loading of={schedules}>
        {(found) =>
          found.map((schedule) => (
            <div key={schedule.id} class="item">
              <p>
                {schedule.text}
                <br />
                <span class="faint" title={new Date(schedule.due * 1000).toLocaleString()}>
                  {timing(schedule)}
                </span>
              </p>
              {may("control") && <Button run={() => live.act("DELETE", `/schedules/${schedule.id}`)}>Cancel</Button>}
            </div>
          ))
        }
      </Loading>
    </section>
  );
}
