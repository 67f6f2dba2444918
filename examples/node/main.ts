// The life of one widget, against `stowage serve -c examples/quickstart`.

import { ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { EventType, Storage } from "./generated/stowage/v1/storage_pb.js";
import { ApiStatusSchema, type Document } from "./generated/stowage/v1/types_pb.js";

interface Widget {
  metadata: { name: string };
  spec: { replicas: number };
}

function json(value: object): { body: { case: "json"; value: string } } {
  return { body: { case: "json", value: JSON.stringify(value) } };
}

function describe(document: Document | undefined): string {
  if (document?.body.case !== "json") throw new Error("expected a JSON document");
  const widget = JSON.parse(document.body.value) as Widget;
  return `${widget.metadata.name} replicas=${widget.spec.replicas}`;
}

const address = process.argv[2] ?? "127.0.0.1:7379";
const storage = createClient(Storage, createGrpcTransport({ baseUrl: `http://${address}` }));
const widgets = { resource: "widgets.example.com", namespace: "node" };
const widget = { ...widgets, name: "demo" };

const object = json({ apiVersion: "example.com/v1", kind: "Widget", metadata: { name: "demo" }, spec: { replicas: 1 } });
console.log("created", describe((await storage.create({ ...widgets, object })).object));
console.log("got", describe((await storage.get(widget)).object));

const list = await storage.list(widgets);
for (const item of list.items) console.log("listed", describe(item));

// The server applies a patch again if another writer gets in between.
const change = { case: "mergePatch", value: json({ spec: { replicas: 2 } }) } as const;
console.log("updated", describe((await storage.guaranteedUpdate({ ...widget, change })).object));
console.log("deleted", describe((await storage.delete(widget)).object));

// A watch from the list's version misses nothing that happened since.
const stop = new AbortController();
const watch = storage.watch({ ...widgets, resourceVersion: list.resourceVersion }, { signal: stop.signal });
for await (const { events } of watch) {
  for (const event of events) console.log("event", EventType[event.type], describe(event.object));
  if (events.some((event) => event.type === EventType.DELETED)) break;
}
stop.abort();

try {
  await storage.get(widget);
} catch (error) {
  // An error without an ApiStatus is the transport's.
  const [status] = ConnectError.from(error).findDetails(ApiStatusSchema);
  if (!status) throw error;
  console.log("error", status.reason, status.httpCode);
}
