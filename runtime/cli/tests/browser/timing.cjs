// For the `dashboard` benchmark, whose last two tasks have a large patch and a long transcript.

const { sh, signIn } = require("./session.cjs");

function report(what, times) {
  const [fastest, median, slowest] = [0, times.length >> 1, -1].map((place) => times.sort((a, b) => a - b).at(place).toFixed(1));
  console.log(`  ${what} ${median}ms (median of ${times.length}, ${fastest} to ${slowest})`);
}

(async () => {
  const { browser, page, origin } = await signIn();
  const last = Number(JSON.parse(sh("proctor status --json --limit 1")).tasks[0].id);
  await page.addInitScript(() => {
    window.longest = 0;
    new PerformanceObserver((list) => (window.longest = Math.max(window.longest, ...list.getEntries().map((own) => own.duration)))).observe({ type: "longtask" });
  });
  const pages = { board: "/", search: "/?q=regression", task: `/tasks/${last}`, transcript: `/tasks/${last}/transcript`, diff: `/tasks/${last - 1}/diff` };
  for (const [name, path] of Object.entries(pages)) {
    const loads = [];
    for (let round = 0; round < 11; round++) {
      await page.goto(origin + path);
      await page.waitForTimeout(300);
      loads.push(await page.evaluate(() => ({ ...performance.getEntriesByType("navigation")[0].toJSON(), longest: window.longest })));
    }
    report(`${name}, served:`, loads.map((load) => load.responseEnd));
    report(`${name}, loaded:`, loads.map((load) => load.loadEventEnd));
    report(`${name}, longest pause over 50 ms:`, loads.map((load) => load.longest));
  }

  await page.goto(origin);
  const times = [];
  for (let round = 0; round < 31; round++) {
    await page.waitForTimeout(100);
    const appears = page.evaluate(async ([title, cwd]) => {
      const shown = new Promise((resolve) => {
        const watcher = new MutationObserver(() => document.getElementById("stage-backlog").textContent.includes(title) && resolve(watcher.disconnect()));
        watcher.observe(document.body, { childList: true, subtree: true });
      });
      const started = performance.now();
      const body = JSON.stringify({ caller: { cwd }, card: { title, priority: 99 } });
      fetch("/proctor.v1.BoardService/CreateCard", { method: "POST", body, headers: { "x-proctor-key": localStorage.getItem("key") } });
      await shown;
      return performance.now() - started;
    }, [`Change ${round}.`, process.cwd()]);
    times.push(await appears);
  }
  report("from a call of the API to its change on the page:", times);
  await browser.close();
})();
