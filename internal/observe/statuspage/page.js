// Fetches the page again every few seconds and puts it in place. Unlike a reload, that can wait
// while text is selected, and can say so when the process no longer answers.
const every = document.body.dataset.reload * 1000;
const selecting = () => !getSelection().isCollapsed;
const note = text => { document.getElementById("note").textContent = text; };

async function refresh() {
  const response = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(10000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.getElementById("note")) throw new Error("this is not the status page");
  if (selecting()) return;
  const focused = [...document.links].indexOf(document.activeElement);
  document.title = fresh.title;
  for (const part of ["header", "main"]) document.querySelector(part).replaceWith(fresh.querySelector(part));
  document.links[focused]?.focus({ preventScroll: true });
}

async function tick() {
  if (!selecting() && !document.hidden) {
    await refresh().catch(() => note("The process does not answer, so what follows is out of date."));
  }
  setTimeout(tick, every);
}
setTimeout(tick, every);
