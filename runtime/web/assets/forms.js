// Sends forms without leaving the page, with the key that a cookie alone lacks.

import { refresh } from "./live.js";
import { pauseButtons } from "./morph.js";

const IMAGE_LIMIT = 5 << 20;

/** Pictures that were pasted into a form, by name, until it is sent.
 * @type {WeakMap<HTMLFormElement, Map<string, File>>} */
const pasted = new WeakMap();

/**
 * @param {string} text
 * @param {boolean} isBad
 */
function toast(text, isBad) {
  const note = Object.assign(document.createElement("p"), { textContent: text, className: isBad ? "bad" : "" });
  note.onclick = () => note.remove();
  document.getElementById("toasts")?.replaceChildren(note);
  setTimeout(() => note.remove(), isBad ? 20000 : 3000);
}

/**
 * Returns the answer, or shows what went wrong and returns nothing.
 * @param {string} url
 * @param {BodyInit} body
 * @returns {Promise<{said: string, go?: string} | undefined>}
 */
export async function send(url, body) {
  try {
    const reply = await fetch(url, { method: "POST", body, headers: { "x-proctor-key": localStorage.getItem("key") ?? "" } });
    const text = await reply.text();
    if (reply.status === 401) throw new Error("You are signed out. Run `proctor ui` for a new link.");
    if (!reply.ok) throw new Error(new DOMParser().parseFromString(text, "text/html").getElementById("problem")?.textContent ?? text);
    const done = JSON.parse(text);
    toast(done.said, false);
    return done;
  } catch (error) {
    toast(error instanceof TypeError ? "The supervisor does not answer." : /** @type {Error} */ (error).message, true);
  } finally {
    refresh();
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} [button]
 */
const fieldsOf = (form, button) => new URLSearchParams([...new FormData(form, button)].map(([name, value]) => [name, String(value)]));

/** @param {SubmitEvent} event */
async function submit(event) {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.matches(".filters")) event.preventDefault();
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const fields = fieldsOf(form, event.submitter);
  const done = await send(form.action, fields);
  let isWhole = true;
  for (const [name, file] of (done && pasted.get(form)) || []) {
    if (String(fields).includes(name) && !(await send(`${done?.go ?? form.action}/files/${name}`, file))) isWhole = false;
  }
  form.ariaBusy = null;
  if (!done) return;
  pasted.delete(form);
  if (done.go && isWhole) return location.assign(done.go);
  pauseButtons(document.body);
  // What has been typed since it was sent stays.
  const [text, sent] = [/** @type {HTMLInputElement | null} */ (form.querySelector("[name=text]")), fields.get("text") ?? ""];
  if (text?.value.startsWith(sent)) text.value = text.value.slice(sent.length);
}

/** @param {ClipboardEvent} event */
function paste(event) {
  const field = event.target;
  if (!(field instanceof HTMLTextAreaElement && field.form && "images" in field.dataset)) return;
  for (const file of event.clipboardData?.files ?? []) {
    const kind = /^image\/(png|jpeg|gif|webp)$/.exec(file.type)?.[1];
    event.preventDefault();
    if (!kind || file.size > IMAGE_LIMIT) return toast("A picture is a PNG, JPEG, GIF or WebP file of up to 5 MiB.", true);
    const name = `picture-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}.${kind}`;
    pasted.set(field.form, (pasted.get(field.form) ?? new Map()).set(name, file));
    field.setRangeText(`![picture](${name})`, field.selectionStart, field.selectionEnd, "end");
  }
}

/** @param {Event} event */
function input(event) {
  const form = /** @type {HTMLInputElement} */ (event.target).form;
  if (form?.matches(".auto")) form.submit();
  if (!form?.matches(".filters")) return;
  history.replaceState(null, "", `?${new URLSearchParams([...fieldsOf(form)].filter(([, value]) => value))}`);
  refresh();
}

export function handleForms() {
  document.addEventListener("submit", submit);
  document.addEventListener("paste", paste);
  document.addEventListener("input", input);
}
