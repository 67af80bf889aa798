// The real clients. Each line of input is an expression, and its value is written back as a line of JSON.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.cwd()}/`);

function chat(version, api, token, id, messages = []) {
  const ai = require(version === 7 ? "ai" : "ai6");
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
    snapshot: structuredClone,
  };
  const made = new (class extends ai.AbstractChat {})({
    id,
    state,
    transport: new ai.DefaultChatTransport({ api, headers: { Authorization: `Bearer ${token}` } }),
    sendAutomaticallyWhen: (chat) =>
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) || ai.lastAssistantMessageIsCompleteWithToolCalls(chat),
    onFinish: () => made.finished++,
  });
  made.finished = 0;
  made.validate = () => ai.validateUIMessages({ messages: made.messages });
  made.part = (state) => made.messages.flatMap((message) => message.parts).findLast((part) => part.state === state);
  return made;
}

function agent(url, token, threadId) {
  const made = new (require("@ag-ui/client").HttpAgent)({ url, threadId, headers: { Authorization: `Bearer ${token}` } });
  made.events = [];
  made.subscribe({ onEvent: ({ event }) => void made.events.push(event) });
  made.say = (content, options) => {
    made.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return made.runAgent(options);
  };
  return made;
}

async function until(check) {
  for (const deadline = Date.now() + 30_000; !check(); await new Promise((wake) => setTimeout(wake, 5))) {
    if (Date.now() > deadline) throw new Error(`it never came to be that ${check}`);
  }
}

let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};
Object.assign(globalThis, { chat, agent, until });
for await (const line of createInterface({ input: process.stdin })) {
  const result = await (async () => (0, eval)(JSON.parse(line)))().then(
    (value) => ({ value }),
    (error) => ({ error: String(error) }),
  );
  console.log(JSON.stringify({ ...result, warnings }));
  warnings = [];
}
process.exit();
