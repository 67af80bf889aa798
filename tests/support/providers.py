"""Strict loopback servers for the providers' APIs. Each refuses what the real one refuses about a conversation.

A request is read into a list of `(kind, value)` items: `user`, `assistant`, `call` or `result`.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise


class Refused(Exception):
    pass


def _text(content):
    return content if isinstance(content, str) else "".join(block.get("text", "<file>") for block in content)


def check_pairing(items):
    unanswered = set()
    for (previous, _), (kind, value) in pairwise([(None, None), *items, ("end", None)]):
        if kind == "result":
            if value not in unanswered:
                raise Refused(f"result {value} answers no call")
            unanswered.remove(value)
        elif unanswered and not (kind == "call" and previous == "call"):
            raise Refused(f"calls {unanswered} are followed by {kind}, not by their results")
        elif kind == "call":
            unanswered.add(value)
        if kind == "user" and not value.strip():
            raise Refused("empty user text")
    if items[-1][0] not in ("user", "result"):
        raise Refused("the conversation must end with the user's turn")


class OpenAIChat:
    field = "messages"

    def instructions(self, body):
        return "".join(_text(m["content"]) for m in body["messages"] if m["role"] in ("system", "developer"))

    def items(self, body):
        for message in body["messages"]:
            if message["role"] == "tool":
                yield "result", message["tool_call_id"]
            elif message["role"] in ("user", "assistant"):
                if message.get("content"):
                    yield message["role"], _text(message["content"])
                yield from (("call", call["id"]) for call in message.get("tool_calls") or ())

    def response(self, text, calls):
        message = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = [
                {
                    "index": index,
                    "id": id,
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(args)},
                }
                for index, (id, name, args) in enumerate(calls)
            ]
        usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105}
        return {
            "id": "r",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "usage": usage | {"prompt_tokens_details": {"cached_tokens": 80}},
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        }

    def stream(self, response):
        (choice,) = response["choices"]
        choice["delta"] = choice.pop("message")
        return f"data: {json.dumps(response | {'object': 'chat.completion.chunk'})}\n\ndata: [DONE]\n\n"


class Mistral(OpenAIChat):
    def items(self, body):
        for earlier, later in pairwise(message["role"] for message in body["messages"]):
            if (earlier, later) == ("tool", "user"):
                raise Refused("Unexpected role 'user' after role 'tool'")
        return super().items(body)


class OpenAIResponses:
    field = "input"

    def instructions(self, body):
        inline = (_text(item["content"]) for item in body["input"] if item.get("role") in ("system", "developer"))
        return body.get("instructions", "") + "".join(inline)

    def items(self, body):
        for item in body["input"]:
            if kind := {"function_call": "call", "function_call_output": "result"}.get(item.get("type")):
                yield kind, item["call_id"]
            elif item.get("role") in ("user", "assistant"):
                yield item["role"], _text(item["content"])

    def response(self, text, calls):
        output = [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(args)}
            for id, name, args in calls
        ]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output.append(
                {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
            )
        return {"id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed", "output": output}


class Anthropic:
    field = "messages"

    def instructions(self, body):
        return _text(body.get("system", ""))

    def items(self, body):
        for message in body["messages"]:
            for block in message["content"]:
                if block["type"] == "tool_use":
                    yield "call", block["id"]
                elif block["type"] == "tool_result":
                    yield "result", block["tool_use_id"]
                else:
                    yield message["role"], block.get("text", "<file>")

    def response(self, text, calls):
        content = [{"type": "text", "text": text}] * bool(text)
        content += [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in calls]
        return {
            "id": "r",
            "type": "message",
            "role": "assistant",
            "model": "claude-sonnet-4-6",
            "content": content,
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    def stream(self, response):
        events = [{"type": "message_start", "message": response | {"content": [], "stop_reason": None}}]
        for index, block in enumerate(response["content"]):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        delta = {"stop_reason": response["stop_reason"]}
        events += [{"type": "message_delta", "delta": delta, "usage": {"output_tokens": 1}}, {"type": "message_stop"}]
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


class Google:
    field = "contents"

    def instructions(self, body):
        return _text(body.get("systemInstruction", {}).get("parts", ""))

    def items(self, body):
        for content in body["contents"]:
            for part in content["parts"]:
                if "functionCall" in part:
                    yield "call", part["functionCall"]["id"]
                elif "functionResponse" in part:
                    yield "result", part["functionResponse"]["id"]
                else:
                    yield {"user": "user", "model": "assistant"}[content["role"]], part.get("text", "<file>")

    def response(self, text, calls):
        parts = [{"text": text}] * bool(text)
        parts += [{"functionCall": {"id": id, "name": name, "args": args}} for id, name, args in calls]
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        return {"candidates": [candidate], "modelVersion": "m", "usageMetadata": {"promptTokenCount": 1}}


class ProviderServer(ThreadingHTTPServer):
    """`answer(items)` gives text, a list of `(tool, args)` calls, or an HTTP status to fail with."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, api, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api, self.answer = api, answer
        self.bodies, self.refusals = [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls_made = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # A client that was cancelled or killed has hung up.

    def reply(self, body):
        self.bodies.append(body)
        try:
            items = list(self.api.items(body))
            check_pairing(items)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return 400, {"error": {"message": str(refusal)}}
        answer = self.answer(items)
        if isinstance(answer, int):
            return answer, {"error": {"message": "the provider is overloaded"}}
        if isinstance(answer, str):
            return 200, self.api.response(answer, [])
        self.calls_made += len(answer)
        calls = [(f"call{self.calls_made - n:05}", *call) for n, call in enumerate(answer)]
        return 200, self.api.response(None, calls)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, response = self.server.reply(body)
        streamed = status == 200 and body.get("stream")
        payload = (self.server.api.stream(response) if streamed else json.dumps(response)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.send_header("x-should-retry", "false")
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *args):
        pass
