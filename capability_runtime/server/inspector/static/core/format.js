// Numbers and times as people read them.

export const now = () => Date.now() / 1000;
export const count = (n) => n.toLocaleString("en-US");
export const plural = (n, word) => `${count(n)} ${word}${n === 1 ? "" : "s"}`;
export const moment = (ts) => new Date(ts * 1000).toLocaleString();
export const clock = (ts) => new Date(ts * 1000).toLocaleTimeString();

export function duration(seconds) {
  const s = Math.max(0, seconds);
  if (s < 0.001) return "<1 ms";
  if (s < 0.9995) return `${Math.round(s * 1000)} ms`;
  if (s < 59.95) return `${Number(s.toFixed(s < 10 ? 2 : 1))} s`;
  const whole = Math.round(s);
  if (whole < 3600) return `${Math.floor(whole / 60)} m ${whole % 60} s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} m`;
  return `${Math.floor(whole / 86400)} d ${Math.floor(whole / 3600) % 24} h`;
}

export function relative(ts) {
  const ahead = Math.round(ts - now());
  if (ahead > 2) return `in ${duration(ahead)}`;
  if (ahead > -60) return "just now";
  if (ahead > -3600) return `${Math.floor(-ahead / 60)} min ago`;
  if (ahead > -86400) return `${Math.floor(-ahead / 3600)} h ago`;
  return new Date(ts * 1000).toLocaleDateString(undefined, { dateStyle: "medium" });
}

export const compact = (n) => n.toLocaleString("en-US", { notation: "compact" });

export function money(cost) {
  const digits = cost < 1 ? { maximumSignificantDigits: 3 } : {};
  return cost.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}
