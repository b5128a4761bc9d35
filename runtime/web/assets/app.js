import { handleCards } from "./drag.js";
import { handleForms } from "./forms.js";
import { stayLive } from "./live.js";

stayLive();
handleForms();
handleCards();

document.getElementById("theme")?.addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.theme = isDark ? "light" : "dark"));
});

document.addEventListener("keydown", (event) => {
  const field = /** @type {Element} */ (event.target).closest("input, textarea, select");
  if (event.ctrlKey || event.metaKey || event.altKey) {
    if (field instanceof HTMLTextAreaElement && event.key === "Enter") field.form?.querySelector("button")?.click();
    return;
  }
  const target = !field && document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  target.focus();
  target.click();
});
