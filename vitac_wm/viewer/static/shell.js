// The header and its tabs. A tab is a module whose `mount(panel)` may return {keys, show, hide}.
import { api, brand, h, listenForKeys, toast } from "./dom.js";

addEventListener("unhandledrejection", ({ reason }) => toast(reason.message, "bad"));

const { tabs: names, subtitle } = await api("shell");
// The stop key must work on a page that was opened at Review, too.
if (names.includes("record")) await import("./live.js");
const tabs = new Map(
  names.map((name) => {
    const link = h("a", { href: `#${name}` }, name[0].toUpperCase() + name.slice(1));
    return [name, { name, link, panel: h("main", { id: `${name}-tab`, hidden: true }) }];
  }),
);
const links = [...tabs.values()].map((tab) => tab.link);
document.body.append(
  h("header", {}, brand(), h("nav", {}, links), h("span.subtitle", { title: subtitle }, subtitle)),
  ...[...tabs.values()].map((tab) => tab.panel),
);

let chosen, shown;

async function choose() {
  const tab = (chosen = tabs.get(location.hash.slice(1)) ?? tabs.get(names[0]));
  shown?.hide?.();
  shown = undefined;
  for (const other of tabs.values()) {
    other.panel.hidden = other !== tab;
    other.link.ariaCurrent = other === tab ? "page" : null;
  }
  document.title = `${tab.link.textContent} · ViTac`;
  tab.mounted ??= import(`./${tab.name}.js`).then((module) => module.mount(tab.panel));
  const mounted = await tab.mounted;
  if (chosen !== tab || shown) return;
  shown = mounted;
  await shown?.show?.();
}

addEventListener("hashchange", choose);
listenForKeys(() => shown?.keys);
choose();
