// Conveniences only: every page also works without this.

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !window.confirm(question)) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-select-all]")) return;
  for (const box of target.form.querySelectorAll("[name=ids]")) box.checked = target.checked;
});

async function follow() {
  const shown = document.querySelector("#live[data-live]");
  if (!shown) return;
  try {
    const response = await fetch(location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("#live");
    if (fresh) {
      fresh.querySelector("noscript")?.remove();
      const focused = document.activeElement.id;
      shown.replaceChildren(...fresh.childNodes);
      shown.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
      if (focused) document.getElementById(focused)?.focus();
    }
  } catch {
    // The server may be restarting. The next look will tell.
  }
  setTimeout(follow, 3000);
}

setTimeout(follow, 3000);
