/** The files of a conversation. They need the token, so each is fetched and shown as a blob. */

import { useEffect } from "preact/hooks";
import { request } from "../state/api";
import type { Live } from "../state/live";
import type { StoredFile } from "../state/types";
import { useLoaded } from "./hooks";
import { Button } from "./parts";

/** A blob has this page's origin, so no other type is trusted: an SVG can hold a script. */
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

async function blobUrl(path: string, type: string): Promise<string> {
  const response = await request("GET", path);
  return URL.createObjectURL(new Blob([await response.arrayBuffer()], { type }));
}

export async function download(path: string, name: string): Promise<void> {
  const href = await blobUrl(path, "application/octet-stream");
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function Picture({ path, file }: { path: string; file: StoredFile }) {
  const { data: url, error } = useLoaded(() => blobUrl(path, file.type), [path]);
  useEffect(() => () => url && URL.revokeObjectURL(url), [url]);
  if (!url) return <span class="chip">{error ? `${file.name}: ${error}` : file.name}</span>;
  return (
    <a href={url} target="_blank" rel="noopener">
      <img src={url} alt={file.name} />
    </a>
  );
}

export function Files({ live, files }: { live: Live; files: StoredFile[] }) {
  if (!files.length) return null;
  return (
    <div class="files">
      {files.map((file) => {
        const path = `${live.path}/transcript/${file.at}`;
        if (PICTURES.includes(file.type)) return <Picture key={path} path={path} file={file} />;
        return (
          <Button key={path} class="chip" icon="down" title="Download" run={() => download(path, file.name)}>
            {file.name}
          </Button>
        );
      })}
    </div>
  );
}
