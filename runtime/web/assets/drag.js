// Moves cards between columns, with a pointer or with the keyboard.

import { send } from "./forms.js";

/** @type {HTMLElement | null} */
let dragged = null;

const columns = () => /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".column")]);

/**
 * @param {EventTarget | null} target
 * @param {string} selector
 * @returns {HTMLElement | null}
 */
const around = (target, selector) => (target instanceof Element ? target.closest(selector) : null);

/** @returns {Promise<string | undefined>} */
function askWhy() {
  const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("why"));
  const field = /** @type {HTMLInputElement} */ (dialog.querySelector("input"));
  field.value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue ? field.value : undefined)));
}

/**
 * @param {HTMLElement} card
 * @param {HTMLElement} column
 */
async function move(card, column) {
  const from = columns().findIndex((own) => own.querySelector(`#${card.id}`));
  const to = columns().indexOf(column);
  const text = to < from ? await askWhy() : "";
  if (to === from || text === undefined) return;
  await send(`/tasks/${card.dataset.task}`, new URLSearchParams({ do: "move", stage: column.dataset.stage ?? "", text }));
}

/** @param {HTMLElement | null} target */
function aim(target) {
  for (const column of columns()) column.classList.toggle("aimed", column === target);
}

/** @param {KeyboardEvent} event */
function steer(event) {
  const [card, column] = [around(event.target, ".card"), around(event.target, ".column")];
  const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
  if (!card || !column || across === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  const reach = columns().filter((own) => event.shiftKey || own.querySelector(".card"));
  const target = reach[reach.indexOf(column) + across];
  if (!target) return;
  if (event.shiftKey) return void move(card, target);
  const cards = /** @type {HTMLElement[]} */ ([...target.querySelectorAll(".card")]);
  cards[Math.min([...column.querySelectorAll(".card")].indexOf(card) + down, cards.length - 1)]?.focus();
}

export function handleCards() {
  document.addEventListener("keydown", steer);
  document.addEventListener("dragstart", (event) => (dragged = around(event.target, ".card")));
  document.addEventListener("dragend", () => aim((dragged = null)));
  for (const kind of ["dragenter", "dragover"]) {
    document.addEventListener(kind, (event) => {
      const column = dragged && around(event.target, ".column");
      aim(column);
      if (column) event.preventDefault();
    });
  }
  document.addEventListener("drop", (event) => {
    const column = around(event.target, ".column");
    if (!dragged || !column) return;
    event.preventDefault();
    move(dragged, column);
  });
}
