/** A model's text as Markdown. HTML in it is shown as text, and an image is only a link. */

import DOMPurify from "dompurify";
import { Marked, type Token } from "marked";
import { useLayoutEffect, useRef } from "preact/hooks";

/** The parser's time can grow faster than a block's length, so a longer one stays plain. */
const MAX_BLOCK_CHARS = 30_000;

const marked = new Marked({
  renderer: {
    html: ({ text, block }) => (block ? `<p class="plain">${escaped(text)}</p>` : escaped(text)),
    text: (token) => ("escaped" in token && token.escaped ? escaped(token.text) : false), // As within `<script>`.
    image: ({ href, text }) => `<a href="${escaped(href)}">[image: ${escaped(text || href)}]</a>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const ALLOWED = {
  ALLOWED_TAGS:
    "a p br hr em strong del code pre blockquote ul ol li h1 h2 h3 h4 h5 h6 table thead tbody tr th td".split(" "),
  ALLOWED_ATTR: ["href", "start", "align", "class"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  RETURN_DOM_FRAGMENT: true as const,
};

function escaped(text: string): string {
  return text.replace(/[&<>"]/g, (sign) => `&#${sign.charCodeAt(0)};`);
}

function rendered(tokens: Token[]): DocumentFragment {
  const fragment = DOMPurify.sanitize(marked.parser(tokens), ALLOWED) ?? new DocumentFragment();
  for (const link of fragment.querySelectorAll<HTMLAnchorElement>("a[href]")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  for (const block of fragment.children) block.setAttribute("dir", "auto");
  // To a screen reader they all stand under the message that they answer, whatever level the model chose.
  for (const heading of fragment.querySelectorAll("h1, h2, h3, h4, h5, h6")) heading.setAttribute("aria-level", "3");
  for (const table of fragment.querySelectorAll("table")) table.tabIndex = 0; // It may scroll.
  return fragment;
}

function plain(text: string): DocumentFragment {
  const fragment = new DocumentFragment();
  fragment.append(Object.assign(document.createElement("p"), { className: "plain", textContent: text }));
  return fragment;
}

/** The blocks of `text` that more of it cannot change, their length, and the rest. */
function split(text: string): [DocumentFragment, number, DocumentFragment] {
  const prose = text.replace(/^```[\s\S]*?(^```|$(?![\s\S]))/gm, "");
  try {
    if (prose.split("\n\n").every((block) => block.length <= MAX_BLOCK_CHARS)) {
      const tokens = marked.lexer(text);
      const settled = tokens.slice(0, -3); // The last block may yet join the one before the blank line before it.
      const raw = settled.map((token) => token.raw).join("");
      if (!text.startsWith(raw)) return [new DocumentFragment(), 0, rendered(tokens)];
      return [rendered(settled), raw.length, rendered(tokens.slice(-3))];
    }
  } catch {
    // It is nested too deep for the parser.
  }
  return [new DocumentFragment(), 0, plain(text)];
}

/** As text streams in, only its last blocks are parsed and drawn again. */
export function Markdown({ text }: { text: string }) {
  const element = useRef<HTMLDivElement>(null);
  const drawn = useRef({ settled: "", tail: [] as ChildNode[] });
  useLayoutEffect(() => {
    const whole = text.replace(/\r\n?/g, "\n");
    if (!whole.startsWith(drawn.current.settled)) {
      element.current?.replaceChildren();
      drawn.current.settled = "";
    }
    const start = drawn.current.settled.length;
    const [settled, length, rest] = split(whole.slice(start));
    for (const node of drawn.current.tail) node.remove();
    drawn.current = { settled: whole.slice(0, start + length), tail: [...rest.childNodes] };
    element.current?.append(settled, rest);
  }, [text]);
  return <div class="markdown" ref={element} />;
}
