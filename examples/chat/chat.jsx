import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, getToolName, isToolUIPart, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { createRoot } from "react-dom/client";

const transport = new DefaultChatTransport({ api: "/agent/chat?sdk=7" });

function Chat({ id, stored }) {
  const { messages, sendMessage, addToolApprovalResponse, regenerate, status, error } = useChat({
    id,
    transport,
    messages: stored,
    resume: true,
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  const working = status === "submitted" || status === "streaming";

  // The box stays open while the agent works: what is sent then is a steer.
  function send(event) {
    event.preventDefault();
    sendMessage({ text: event.target.text.value });
    event.target.reset();
  }

  return (
    <>
      {messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, index) => (
            <Part key={index} part={part} answer={addToolApprovalResponse} />
          ))}
        </article>
      ))}
      {error && (
        <p role="alert">
          {error.message} <button onClick={() => regenerate()}>Try again</button>
        </p>
      )}
      <form onSubmit={send}>
        <input name="text" aria-label="Message" autoComplete="off" autoFocus required />
        <button>{working ? "Steer" : "Send"}</button>
        {working && (
          <button type="button" onClick={() => fetch(`/agent/sessions/${id}/cancel`, { method: "POST" })}>
            Stop
          </button>
        )}
      </form>
    </>
  );
}

function Part({ part, answer }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "data-steer") return <blockquote>{`${part.data.source ?? "You"}: ${part.data.text}`}</blockquote>;
  if (!isToolUIPart(part)) return null;
  return (
    <p>
      <code>{`${getToolName(part)} ${JSON.stringify(part.input)}`}</code>{" "}
      {part.state === "approval-requested" ? (
        <>
          <button onClick={() => answer({ id: part.approval.id, approved: true })}>Allow</button>{" "}
          <button onClick={() => answer({ id: part.approval.id, approved: false })}>Refuse</button>
        </>
      ) : (
        (part.output ?? part.errorText ?? (part.state === "output-denied" ? "refused" : "…"))
      )}
    </p>
  );
}

location.hash ||= `guest:${crypto.randomUUID()}`;
const id = location.hash.slice(1);
fetch(`/agent/chat/${id}`)
  .then((response) => response.json())
  .then((stored) => createRoot(document.querySelector("main")).render(<Chat id={id} stored={stored} />));
