// Conveniences only: every page also works without this.

const REFRESH_EVERY = 3000;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const ticked = (within) => all("[name=ids]:checked", within).map((box) => box.value);
let isLeaving = false;
let isPressing = false;

document.addEventListener("submit", (event) => {
  const form = event.target;
  const question = event.submitter?.dataset.confirm;
  const count = ticked(form).length;
  const isEmptySelection = question?.includes("{ticked}") && !count;
  if (question && !isEmptySelection && !window.confirm(question.replace("{ticked}", count))) {
    return event.preventDefault();
  }
  isLeaving = true;
});
// After Back the browser may bring back the old mark, and a click would then count as a repeat.
window.addEventListener("pageshow", () => {
  isLeaving = false;
  const mark = crypto.getRandomValues(new Uint32Array(4)).join("-");
  for (const each of all("[name=once]")) each.value = mark;
});
document.addEventListener("pointerdown", () => (isPressing = true));
for (const name of ["pointerup", "pointercancel"]) {
  document.addEventListener(name, () => (isPressing = false));
}

// Enter would press the form's first button.
document.addEventListener("keydown", (event) => {
  const button = event.key === "Enter" && all("[data-enter-in]").find((each) => each.dataset.enterIn === event.target.id);
  if (!button) return;
  event.preventDefault();
  button.click();
});

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-select-all]")) return;
  for (const box of all("[name=ids]", target.form)) box.checked = target.checked;
});

function update(shown, fresh) {
  for (const each of all("noscript", fresh)) each.remove();
  shown.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  const selection = getSelection();
  const isBeingRead = !selection.isCollapsed && selection.containsNode(shown, true);
  const boxes = new Map(all("[name=ids]", fresh).map((box) => [box.value, box]));
  const chosen = ticked(shown);
  if (isBeingRead || !chosen.every((id) => boxes.has(id))) {
    return shown.setAttribute("data-live", "");
  }
  if (shown.textContent === fresh.textContent) return;

  const box = "[name=include_handled]";
  if (shown.querySelector(box)?.checked) fresh.querySelector(box)?.setAttribute("checked", "");
  const controls = "a, button, input:not([type=hidden])";
  const nameOf = (each) => [each.tagName, each.name, each.value, each.getAttribute("href"), each.form?.getAttribute("action"), each.getAttribute("formaction")].join();
  const focused = shown.contains(document.activeElement) && nameOf(document.activeElement);
  const opened = all("details[open]", shown).map((each) => each.textContent);
  shown.replaceChildren(...fresh.childNodes);
  for (const each of all("details", shown)) each.open ||= opened.includes(each.textContent);
  for (const id of chosen) boxes.get(id).checked = true;
  if (focused) all(controls, shown).find((each) => nameOf(each) === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, redirect: "manual" });
  // The session has ended, and loading the page leads to the login.
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status >= 500) throw new Error(response.statusText);
  for (const shown of isLeaving || isPressing ? [] : all("[data-live]")) {
    const fresh = page.getElementById(shown.id);
    if (fresh) update(shown, fresh);
  }
}

async function keepCurrent() {
  if (!document.querySelector("[data-live]")) return;
  if (!document.hidden && !isLeaving) {
    const failed = await refresh().then(() => false, () => true);
    document.getElementById("stale").hidden = !failed;
  }
  setTimeout(keepCurrent, REFRESH_EVERY);
}

// A page that answers a form cannot be asked for again.
if (document.body.dataset.method === "GET") setTimeout(keepCurrent, REFRESH_EVERY);
