// Shown when the server answers 401.

import { get, setToken } from "../core/api.js";
import { h } from "../core/dom.js";
import { form, submit } from "../parts/dialog.js";

export function signInPage(onSignedIn) {
  const input = h("input", { id: "token", type: "password", autocomplete: "off", required: true });
  const field = h(".field", h(".label", h("label", { for: "token" }, "Token")), input);
  async function send() {
    setToken(input.value.trim().replace(/^\S*#token=/, ""));
    try {
      await get("runs", { limit: 1 });
    } catch (error) {
      setToken(null);
      throw error.status === 401 ? new Error("The server does not accept this token.") : error;
    }
    onSignedIn();
  }
  const element = h(
    ".signin.card",
    h("h1", "Sign in"),
    h("p.quiet", "Paste the token that ", h("code", "caprt serve"), " printed when it started."),
    form(field, submit("Sign in"), send),
    h("small", "If this page is part of another application, sign in there and reload it."),
  );
  return { element, start: input };
}
