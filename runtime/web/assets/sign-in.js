// Trades a link's fragment, which no server log ever sees, for a session.

const note = document.getElementById("sign-in");

async function signIn() {
  const link = location.hash.slice(1);
  if (!note || !link) return;
  history.replaceState(null, "", location.pathname);
  try {
    const reply = await fetch("/session", { method: "POST", body: link });
    if (!reply.ok) throw new Error((await reply.json()).error.message);
    localStorage.setItem("key", await reply.text());
    location.replace("/");
  } catch (error) {
    note.textContent = `Not signed in: ${/** @type {Error} */ (error).message}.`;
  }
}

addEventListener("hashchange", signIn);
signIn();
