// The server's HTTP API. Addresses are relative, as a host may mount it under any prefix.

import { parse } from "./json.js";
import { keep, recall } from "./storage.js";

const TOKEN = `token:${location.pathname}`;

/** Tells of `online`, `offline`, `unauthorized`, and `changed` after each write. */
export const connection = new EventTarget();
const announce = (type) => connection.dispatchEvent(new Event(type));

export const token = () => recall(TOKEN);
export function setToken(value) {
  keep(TOKEN, value);
  identified = null;
}

/** Who is looking. It is known before any other answer is. */
export const viewer = { isOperator: false };
let identified = null;

async function identify() {
  try {
    viewer.isOperator = (await (await send("GET", "inspector/viewer")).json()).is_operator;
  } catch (error) {
    identified = null;
    throw error;
  }
}

/** `status` is 0 when the server could not be reached. */
export class ApiError extends Error {
  constructor(status, message, problems = []) {
    super(message);
    Object.assign(this, { status, problems });
  }
}

export function queryOf(values = {}) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const runUrl = (id, rest = "") => `runs/${encodeURIComponent(id)}${rest}`;
export const inspectUrl = (id, rest) => `inspector/${runUrl(id, rest)}`;

async function request(method, path, options) {
  await (identified ??= identify());
  return send(method, path, options);
}

async function send(method, path, { query, body, signal } = {}) {
  const headers = {};
  // A header can hold nothing else, and fetch would report that as a lost connection.
  if (token() && /^[ -~\xa0-\xff]+$/.test(token())) headers.Authorization = `Bearer ${token()}`;
  if (body !== undefined) headers["Content-Type"] = "application/json";
  let response;
  try {
    const options = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
    response = await fetch(`v1/${path}${queryOf(query)}`, options);
  } catch (error) {
    if (signal?.aborted) throw error;
    announce("offline");
    throw new ApiError(0, "The server cannot be reached.");
  }
  announce("online");
  if (response.status === 401) announce("unauthorized");
  if (response.ok) return response;
  const told = await response.json().catch(() => null);
  const problems = Array.isArray(told?.problems) ? told.problems.map((it) => it.message) : [];
  const fallback = `The server answered ${response.status} ${response.statusText}.`;
  throw new ApiError(response.status, String(told?.error ?? fallback), problems);
}

export async function get(path, query, signal) {
  return parse(await (await request("GET", path, { query, signal })).text());
}

export async function post(path, body = {}) {
  const text = await (await request("POST", path, { body })).text();
  announce("changed");
  return parse(text);
}

export async function remove(path, query) {
  await request("DELETE", path, { query });
  announce("changed");
}

export async function download(path, query, name) {
  const href = URL.createObjectURL(await (await request("GET", path, { query })).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The values of a stream of server-sent events. EventSource cannot send a token. */
export async function* stream(path, signal) {
  const { body } = await request("GET", path, { signal });
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let line = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const [rest, ...starts] = chunk.value.split("\n");
    line += rest;
    for (const start of starts) {
      if (line.startsWith("data:")) yield parse(line.slice(5));
      line = start;
    }
  }
}
