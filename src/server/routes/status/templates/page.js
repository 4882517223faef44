// Keeps the page current by changing only the nodes that differ, so selection, focus and scrolling are left alone.
"use strict";
const INTERVAL_MS = 2000;
const PATIENCE_MS = 10000;
const main = document.querySelector("main");
document.documentElement.classList.add("scripted");

const identity = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

function update(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (!isSelected(shown)) shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  updateChildren(shown, wanted);
}

// Text is cheap to move and elements are not: one that moves loses its focus and selection.
function updateChildren(shown, wanted) {
  const unclaimed = new Set(shown.childNodes);
  const pairs = [...wanted.childNodes].map((next) => {
    const match = [...unclaimed].find((node) => identity(node) === identity(next));
    unclaimed.delete(match);
    return [match, next];
  });
  const stays = (node) => node.nodeType === Node.ELEMENT_NODE && !unclaimed.has(node);
  let cursor = shown.firstChild;
  for (const [match, next] of pairs) {
    while (cursor && cursor !== match && match && !stays(cursor)) cursor = cursor.nextSibling;
    if (match && match === cursor) cursor = cursor.nextSibling;
    else shown.insertBefore(match ?? next, cursor);
    if (match) update(match, next);
  }
  for (const node of unclaimed) if (!isSelected(node)) node.remove();
}

let latest = 0;
async function refresh() {
  const turn = ++latest;
  let wanted;
  let trouble = "The cache did not answer.";
  try {
    // Not a relative URL: fetch refuses one that inherits a password.
    const url = location.origin + location.pathname + location.search;
    const response = await fetch(url, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(PATIENCE_MS) });
    trouble = response.status === 401 ? "The cache wants a password. Reload the page." : `The cache gave no status (HTTP ${response.status}).`;
    wanted = response.ok && new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  } catch {
    wanted = null;
  }
  if (turn !== latest) return;
  const lost = document.getElementById("lost");
  lost.hidden = Boolean(wanted);
  if (wanted) return update(main, wanted);
  lost.textContent = `${trouble} This is what it last showed.`;
  const readiness = document.getElementById("readiness");
  if (readiness) Object.assign(readiness, { className: "pill bad", textContent: "Unknown" });
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, INTERVAL_MS);
}
if (!main.hasAttribute("data-paused")) setTimeout(keepRefreshing, INTERVAL_MS);

let typing;
main.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    const url = new URL(document.URL);
    url.search = new URLSearchParams(new FormData(target.form));
    history.replaceState(null, "", url);
    refresh();
  }, 200);
});

// navigator.clipboard exists only on HTTPS and localhost, and most caches are on neither.
function copy(text) {
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  return copied;
}

let fading;
main.addEventListener("click", (event) => {
  const source = event.target.closest("[data-copy]");
  if (!source || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const text = source.dataset.copy || source.href;
  const notice = document.getElementById("copied");
  const copied = copy(text);
  notice.textContent = `${copied ? "Copied" : "Select and copy"} ${text}`;
  notice.hidden = false;
  clearTimeout(fading);
  fading = setTimeout(() => (notice.hidden = true), copied ? 2500 : 15000);
});
