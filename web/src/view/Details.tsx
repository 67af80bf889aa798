/** All else that there is to know of a session, in a panel beside it. */

import { useEffect, useRef } from "preact/hooks";
import { account, may } from "../state/account";
import type { Live } from "../state/live";
import { attempt, sentence, toast } from "../state/notices";
import { freshId, openSession } from "../state/sessions";
import type { Checkpoint, Status } from "../state/types";
import { brief, count, dollars, short } from "../state/words";
import { dialog } from "./dialogs";
import { download } from "./Files";
import { focusBox, useLoaded } from "./hooks";
import { Button, Dialog, Fold, Loading } from "./parts";
import { ForkList, Monitors, Outbox, Schedules, Teammates } from "./Surroundings";

const THINKING = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

interface Props {
  live: Live;
  status: Status;
}

export function Details({ live, status, close }: Props & { close: () => void }) {
  const panel = useRef<HTMLElement>(null);
  useEffect(() => panel.current?.focus(), []);
  const leave = () => {
    close();
    document.querySelector<HTMLElement>("[aria-label=Details][aria-expanded]")?.focus();
  };
  return (
    <aside ref={panel} aria-label="Details" tabIndex={-1} onKeyDown={(event) => event.key === "Escape" && leave()}>
      <div class="bar">
        <h2>Details</h2>
        <Button class="quiet" icon="close" label="Close the details" run={leave} />
      </div>
      <Outbox live={live} />
      <Teammates live={live} />
      <Monitors live={live} />
      <Schedules live={live} />
      <Spending live={live} status={status} />
      <ForkList live={live} />
      <section>
        <h3>Session</h3>
        <p>
          <code>{live.id}</code>
        </p>
        {status.config.sandbox && <p class="faint">{sentence(status.config.sandbox)}</p>}
        {Object.values(status.config.problems).map((problem) => (
          <p key={problem} class="problem">
            {problem}
          </p>
        ))}
        <Fold summary="Checkpoints">
          <Checkpoints live={live} />
        </Fold>
        {may("admin") && (
          <Fold summary="Model and permissions">
            <Settings live={live} status={status} />
          </Fold>
        )}
        <div class="choices">
          <Button run={() => download(`${live.path}/history?full=true`, `${live.id}.json`)}>Download</Button>
          {may("admin") && !account.value?.only && <Button run={dialog.delete}>Delete</Button>}
        </div>
      </section>
    </aside>
  );
}

function Spending({ live, status: { usage, config } }: Props) {
  const { cost, requests, input_tokens, cached_tokens, output_tokens, context_tokens, context_window } = usage;
  if (!requests) return null;

  async function compact() {
    await live.act("POST", "/compact?wait=false");
    toast("It is compacted as soon as no turn runs, if there is room to make.");
  }

  return (
    <section aria-label="Cost">
      <h3>Cost</h3>
      <p>
        <b>{cost === null ? "The model's price is not known." : dollars(cost)}</b>
        {config.budget && ` The budget is ${dollars(config.budget)}.`}
      </p>
      <p class="faint">
        {count(requests, "request")}, {short(input_tokens)} tokens in (
        {Math.round((100 * cached_tokens) / (input_tokens || 1))}% cached), {short(output_tokens)} out
      </p>
      <div class="item">
        {context_window && (
          <label>
            Window {Math.round((100 * context_tokens) / context_window)}% full{" "}
            <meter value={context_tokens} max={context_window} />
          </label>
        )}
        {may("control") && <Button run={compact}>Compact</Button>}
      </div>
    </section>
  );
}

function Checkpoints({ live }: { live: Live }) {
  const loaded = useLoaded(() => live.get<{ checkpoints: Checkpoint[] }>("/checkpoints"), [live.changes.value]);
  return (
    <Loading of={loaded}>
      {({ checkpoints }) =>
        checkpoints.toReversed().map(({ id, kind, text, current }) => (
          <div key={id} class="item">
            <p class={kind === "message" && current ? "" : "faint"}>
              {id}. {brief(text)} {kind === "message" && !current && "(undone)"}
            </p>
            {may("control") && (
              <Button
                class="quiet"
                icon="rewind"
                label={`Rewind to ${id}`}
                run={() => dialog.rewind({ checkpoint: id })}
              />
            )}
          </div>
        ))
      }
    </Loading>
  );
}

function Settings({ live, status: { config } }: Props) {
  const choose = (choices: object) => attempt(() => live.act("POST", "/configure", choices));
  return (
    <div class="settings">
      <label>
        Model
        <input
          key={config.model}
          placeholder="The agent's own"
          defaultValue={config.model ?? ""}
          onChange={(event) => choose({ model: event.currentTarget.value.trim() || null })}
        />
      </label>
      <label>
        Thinking
        <select
          value={config.thinking ?? ""}
          onChange={(event) => choose({ thinking: event.currentTarget.value || null })}
        >
          <option value="">The agent's own</option>
          {THINKING.map((level) => (
            <option key={level}>{level}</option>
          ))}
        </select>
      </label>
      <label>
        Budget in dollars
        <input
          key={config.budget}
          type="number"
          min={0}
          step="any"
          placeholder="None"
          defaultValue={String(config.budget ?? "")}
          onChange={({ currentTarget: field }) =>
            field.reportValidity() && choose({ budget: field.value ? field.valueAsNumber : null })
          }
        />
      </label>
      <label>
        Coding agent's mode
        <select value={config.mode ?? ""} onChange={(event) => choose({ mode: event.currentTarget.value || null })}>
          <option value="">As in its settings</option>
          <option value="ask">Ask first</option>
          <option value="auto">Edit and run unasked</option>
        </select>
      </label>
      <label>
        Coding agent plans first
        <input
          type="checkbox"
          checked={config.plan}
          onChange={(event) => choose({ plan: event.currentTarget.checked })}
        />
      </label>
    </div>
  );
}

export function DeleteDialog({ live }: { live: Live }) {
  async function remove() {
    await live.act("DELETE", "");
    dialog.close();
    openSession(freshId());
    focusBox();
  }
  return (
    <Dialog title="Delete this session?" close={dialog.close}>
      <p>Its messages, history, checkpoints and outbox go for good. The files that it wrote stay.</p>
      <div class="choices">
        <Button class="primary" run={remove}>
          Delete for good
        </Button>
      </div>
    </Dialog>
  );
}
