// Keeps the project page current, and works its buttons. The server renders all that is shown.

const REFRESH_MS = 2000;
// Downloads that were asked for in this window, by route: the server's time when they were.
const awaited = new Map();

/** `fetch` refuses an address with a password in it, which a relative one would inherit. */
function absolute(route) {
  return new URL(route, location.origin + location.pathname);
}

function say(id, text) {
  document.getElementById(id).textContent = text;
}

/** Change `shown` into `fresh` node by node, so that focus, typing and open sections survive. */
function patch(shown, fresh) {
  if (shown.nodeName !== fresh.nodeName || shown.id !== fresh.id) {
    shown.replaceWith(fresh);
  } else if (!(shown instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (!shown.hasAttribute("data-local")) {
    for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === shown.getAttribute(name)) continue;
      if (value === null) shown.removeAttribute(name);
      else shown.setAttribute(name, value);
    }
    patchChildren(shown, fresh);
  }
}

/** Children with an id keep their node when something appears or goes before them. */
function patchChildren(shown, fresh) {
  let next = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id ? [...shown.children].find((each) => each.id === child.id) : null;
    while (twin && next && next !== twin) next = removed(next);
    if (next && (next === twin || !(child.id || next.id))) {
      const current = next;
      next = next.nextSibling;
      patch(current, child);
    } else {
      shown.insertBefore(child, next);
    }
  }
  while (next) next = removed(next);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  for (const button of fresh.querySelectorAll("button[data-download]")) {
    const route = button.dataset.download;
    if (!awaited.has(route)) continue;
    if (Number(button.dataset.begun) >= awaited.get(route)) {
      Object.assign(document.createElement("a"), {
        href: absolute(`${route}?since=${awaited.get(route)}`),
        download: "",
      }).click();
      awaited.delete(route);
    } else if ("failed" in button.dataset) {
      awaited.delete(route);
    } else {
      button.setAttribute("aria-busy", "true");
    }
  }
  document.title = fresh.title;
  patch(document.querySelector("main"), fresh.querySelector("main"));
}

async function refresh() {
  try {
    const response = await fetch(absolute(""));
    if (!response.ok) throw new Error((await response.json()).detail);
    show(await response.text());
    say("offline", "");
  } catch (error) {
    say("offline", `maskloop does not answer, so this page is out of date (${error.message}).`);
  }
}

/** Return the answer, or else null after saying beside the control why it was refused. */
async function send(control, route, options) {
  const refusal = control.closest("section").querySelector(".refusal").id;
  say(refusal, "");
  try {
    const response = await fetch(absolute(route), options);
    if (response.ok) return response;
    say(refusal, (await response.json()).detail);
  } catch {
    say(refusal, "maskloop does not answer; start it again.");
  }
  return null;
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const typed = [...new FormData(event.target)].filter(([, value]) => value !== "");
  const body = JSON.stringify(Object.fromEntries(typed));
  if (await send(event.target, event.target.getAttribute("action"), { method: "POST", body }))
    await refresh();
});

document.addEventListener("click", async ({ target }) => {
  const { download, remove } = target.dataset;
  if (download) {
    const response = await send(target, download, { method: "POST" });
    if (response) awaited.set(download, Number(new URL(response.url).searchParams.get("at")));
  } else if (remove) {
    await send(target, remove, { method: "PUT" });
  } else {
    return;
  }
  await refresh();
});

document.addEventListener("change", async ({ target }) => {
  const file = target.files?.[0];
  if (!file) return;
  await send(target, `${target.dataset.upload}?name=${encodeURIComponent(file.name)}`, {
    method: "PUT",
    body: file,
  });
  target.value = "";
  await refresh();
});

async function keepCurrent() {
  if (!document.hidden || awaited.size) await refresh();
  setTimeout(keepCurrent, REFRESH_MS);
}

setTimeout(keepCurrent, REFRESH_MS);
