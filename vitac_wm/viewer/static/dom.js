// Builds elements. Strings only ever become text: the page's policy forbids parsing them as HTML.

/** h("button.primary", {onclick}, "Start"). Children that are null or false are left out. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag || "div"), properties);
  element.classList.add(...classes);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

const OUTCOME_TONES = new Map([["success", "good"], ["failure", "bad"]]);

/** Tones are "good", "bad", "warn", "imagined" and "". An outcome brings its own. */
export function badge(text, tone = "") {
  return h("span", { className: `badge ${tone || (OUTCOME_TONES.get(text) ?? "")}` }, text);
}

/** A button that shows its key. */
export function button(label, key, onclick, tone = "") {
  return h("button", { className: tone, onclick }, h("span", {}, label), key && h("kbd", {}, key));
}

export function brand() {
  return h(".brand", {}, h("i"), h("i"), "ViTac");
}

export function toast(text, tone = "") {
  document.querySelector(".toast")?.remove();
  const element = h("div", { className: `toast ${tone}`, role: "status" }, text);
  document.body.append(element);
  setTimeout(() => element.remove(), tone === "bad" ? 8000 : 3000);
}

/** The server's response. With a body it is a POST. A refusal throws the server's own words. */
export async function request(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body === undefined ? {} : { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("ViTac does not answer; is it still running?");
  });
  if (response.ok) return response;
  throw new Error(response.status === 400 ? (await response.json()).error : await response.text());
}

export async function api(path, body) {
  return (await request(path, body)).json();
}

export function useStyle(name) {
  const link = h("link", { rel: "stylesheet", href: `static/${name}` });
  document.head.append(link);
  return new Promise((resolve) => link.addEventListener("load", resolve));
}

/** `current()` gives actions by `event.key`, letters in lower case. Only arrows repeat. */
export function listenForKeys(current) {
  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches?.("input:not([type=range]), select, textarea");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = current()?.[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action(event);
  });
}
