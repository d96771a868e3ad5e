// The live tabs' one link to the console node: pictures and status come, and keys go.
import { toast } from "./dom.js";

const STOP = "x";
const LIVE_TABS = ["#record", "#compare"];
const RECONNECT_MS = 500, SILENT_MS = 2500;
// A press that waited this long for a busy page is no longer what the operator means.
const LATEST_PRESS_MS = 250;
const ERRORS_KEPT = 4000;

/** What the node last said, by section. `rig` comes first, and stays. */
export const told = { connected: false };
export const errors = [];

let socket, silence, hearRig, viewer = { view: "" };
let drawing = Promise.resolve(), wasComparing = false;
const rigHeard = new Promise((resolve) => (hearRig = resolve));

/** `viewer` has `view`, and may have `update()` and `draw(tile, picture)`. */
export function watch(next) {
  viewer = next;
  send({ afresh: true });
  viewer.update?.();
}

/** From one live tab to the other, the page goes on watching, so an arm in use goes on too. */
export function stopWatching() {
  watch({ view: LIVE_TABS.includes(location.hash) ? viewer.view : "" });
}

export function rig() {
  if (!told.rig) watch({ view: "record" });
  return rigHeard;
}

/** Nothing is queued: a key goes now, with the ticket that is on the screen, or never. */
export function press(key, event) {
  const isLate = !event.isTrusted || performance.now() - event.timeStamp > LATEST_PRESS_MS;
  if (key !== STOP && isLate) toast("The page was busy, so that key is ignored.", "warn");
  else if (!send({ key })) toast("Not connected. Use the terminal's keys.", "bad");
}

function send(fields = {}) {
  if (socket?.readyState !== WebSocket.OPEN) return false;
  const view = document.hidden ? "" : viewer.view;
  socket.send(JSON.stringify({ view, ticket: told.operator?.ticket ?? "", ...fields }));
  return true;
}

function connect() {
  socket = new WebSocket(`ws://${location.host}/live`);
  socket.binaryType = "arraybuffer";
  socket.onopen = () => send();
  socket.onmessage = ({ data }) => {
    drawing = drawing.then(() => take(data)).catch((error) => {
      reportError(error);
      socket.close();
    });
  };
  socket.onclose = () => {
    errors.length = 0;
    Object.assign(told, { operator: null, recorder: null });
    fallSilent();
    setTimeout(connect, RECONNECT_MS);
  };
}

/** A frozen picture must not pass for a live one. */
function fallSilent() {
  told.connected = false;
  viewer.update?.();
}

async function take(data) {
  clearTimeout(silence);
  silence = setTimeout(fallSilent, SILENT_MS);
  const at = 4 + new DataView(data).getUint32(0, true);
  const news = JSON.parse(new TextDecoder().decode(new Uint8Array(data, 4, at - 4)));
  // Another run now answers at this address, with tiles of its own.
  if (told.rig && news.sections.rig && news.sections.rig.run !== told.rig.run) return location.reload();
  const picture = at < data.byteLength && (await createImageBitmap(new Blob([data.slice(at)])));
  Object.assign(told, news.sections, { connected: socket.readyState === WebSocket.OPEN });
  errors.push(...news.errors);
  errors.splice(0, errors.length - ERRORS_KEPT);
  hearRig(told.rig);
  if (news.view === viewer.view) news.tiles.forEach((tile) => viewer.draw?.(tile, picture));
  if (picture) picture.close();
  if (news.errors.length || Object.keys(news.sections).length) viewer.update?.();
  if (told.comparing && !wasComparing && viewer.followsComparisons) location.hash = "compare";
  wasComparing = told.comparing;
  // A page that is not being painted does not answer, which stops an arm that it has.
  requestAnimationFrame(() => {
    send({ drawn: true });
    dispatchEvent(new CustomEvent("drawn", { detail: news }));
  });
}

/** The stop key works with any modifier, in any field and in every tab. */
addEventListener("keydown", (event) => {
  const key = event.key === "Enter" ? "\n" : event.key.toLowerCase();
  const { operator } = told;
  if (key === STOP) return press(STOP, event);
  const isTyping = event.target.matches?.("input, select, textarea, [contenteditable]");
  if (!operator || !viewer.draw || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = [..." \nsfd", ...Object.keys(operator.arm_keys), ...operator.jog_keys];
  if (!keys.includes(key)) return;
  event.preventDefault();
  if (!event.repeat || operator.repeating.includes(key)) press(key, event);
});
document.addEventListener("visibilitychange", () => send());
connect();
