// Buys an image in each way that Node offers, and downloads each.
import { get, request } from "node:https";
import { buffer, json } from "node:stream/consumers";

const [upstream, neighbour] = process.argv.slice(2);
const url = "https://fal.run/fal-ai/flux/dev";
const headers = { authorization: `Key ${process.env.FAL_KEY}`, "content-type": "application/json" };
const body = JSON.stringify({ prompt: "from node", image_size: { width: 16, height: 16 } });
const init = { method: "POST", headers, body };

const answer = (send) => new Promise((resolve, reject) => send(resolve).on("error", reject));
const fetched = await fetch(url, init);
const keepsUrl = fetched.url === url;
const replies = [
  await fetched.json(),
  await (await fetch(new Request(url, init))).json(),
  await json(await answer((then) => request(new URL(url), init, then).end(body))),
  await json(await answer((then) => request({ ...init, host: "fal.run", path: "/a/b" }, then).end(body))),
];
await fetch(`${upstream}/fal-ai/flux/dev`, init);
const images = [];
for (const reply of replies) {
  const image = await buffer(await answer((then) => get(reply.images[0].url, then)));
  images.push(image.toString("latin1", 1, 4));
}
await fetch(`${neighbour}/page`);
const billed = (await (await fetch(`${upstream}/_practice/bill`)).json()).length;
console.log(JSON.stringify({ ownPreload: globalThis.ownPreload, images, billed, keepsUrl }));
