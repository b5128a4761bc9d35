const assert = require("node:assert/strict");
const { createServer } = require("node:http");
const { after, before, test } = require("node:test");
const { sh, signIn } = require("./session.cjs");

const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const EVIL = "<img src=x onerror=alert(1)><script>alert(2)</script>";

let browser, page, link, origin;
const alarms = [];
const create = (title) => JSON.parse(sh(`proctor task create --json '${title}'`)).id;
const stageOf = (id) => JSON.parse(sh(`proctor task edit --json ${id}`)).stage;
const cardIn = (stage, id) => page.locator(`#stage-${stage} #card-${id}`);

before(async () => {
  ({ browser, page, link, origin } = await signIn());
  page.on("dialog", (dialog) => alarms.push(dialog.message()));
  page.on("pageerror", (error) => alarms.push(error.message));
  page.on("console", (line) => line.text().includes("Content Security Policy") && alarms.push(line.text()));
  page.on("request", (request) => request.url().startsWith(origin) || alarms.push(request.url()));
});

after(() => browser.close());

test("a link signs one browser in, and leaves no secret in its address", async () => {
  assert.equal(page.url(), `${origin}/`);
  const other = await browser.newPage();
  await other.goto(link);
  await other.getByText("has been used").waitFor();
  assert.equal((await other.goto(`${origin}/spend`)).status(), 401);
  await other.waitForURL(`${origin}/sign-in`);
  await other.close();
});

test("a task moves with no reload, and what is being typed stays", async () => {
  await page.evaluate("window.wasLoadedOnce = true");
  await page.getByLabel("Search").fill("answer");
  const id = create("Fix the answer");
  await cardIn("backlog", id).waitFor();
  sh(`proctor run --task ${id} --command 'echo 42 > answer'`);
  await cardIn("done", id).getByText("verified").waitFor();
  assert.deepEqual(await page.evaluate("[window.wasLoadedOnce, document.activeElement.value]"), [true, "answer"]);
});

test("a held patch is approved from the inbox, and landed", async () => {
  sh("proctor run 'Add CI' --command 'echo 42 > answer; mkdir -p .github/workflows; echo on: push > .github/workflows/ci.yml' || [ $? = 3 ]");
  await page.goto(origin);
  await page.getByRole("link", { name: "Review the patch" }).click();
  await page.locator(".add", { hasText: "push" }).waitFor();
  await page.getByRole("button", { name: "Approve" }).click();
  await page.getByRole("button", { name: "Land" }).click();
  await page.locator("#head").getByText("landed", { exact: true }).waitFor();
  assert.equal(sh("cat .github/workflows/ci.yml"), "on: push");
});

test("a card is dragged, goes back only with a reason, and moves by keyboard", async () => {
  const id = create("Drag me");
  await page.goto(origin);
  await cardIn("backlog", id).dragTo(page.locator("#stage-review"));
  await cardIn("review", id).dragTo(page.locator("#stage-done"));
  await page.locator("#toasts .bad", { hasText: "only by being finished" }).waitFor();
  await cardIn("review", id).dragTo(page.locator("#stage-spec"));
  await page.getByLabel("Why does it go back?").fill("Unclear");
  await page.keyboard.press("Enter");
  await cardIn("spec", id).press("Shift+ArrowRight");
  await cardIn("plan", id).waitFor();
  assert.deepEqual([stageOf(id), await page.evaluate("document.activeElement.id")], ["plan", `card-${id}`]);
});

test("a tab that slept is right when it wakes", async () => {
  const setHidden = (hidden) =>
    page.evaluate(`Object.defineProperty(document, "hidden", { value: ${hidden}, configurable: true }); document.dispatchEvent(new Event("visibilitychange"))`);
  await setHidden(true);
  const id = create("While it slept");
  sh(`proctor task edit ${id} --stage test`);
  await setHidden(false);
  await cardIn("test", id).waitFor();
});

test("a transcript grows while it is watched, and its task's end takes no text and no click", async () => {
  const id = JSON.parse(sh("proctor run Talk --json --detach --command 'for n in $(seq 1000); do echo tick $n.; sleep 0.1; done'")).tasks[0].id;
  await page.goto(`${origin}/tasks/${id}/transcript`);
  await page.getByText(`tick ${(await page.locator(".output").count()) + 3}.`).waitFor();
  await page.getByLabel("A note to the agents").fill("Half a thought");
  await page.getByRole("button", { name: "Cancel" }).dblclick({ delay: 150 });
  await page.getByRole("button", { name: "Retry" }).waitFor();
  assert.equal(await page.getByLabel("A note to the agents").inputValue(), "Half a thought");
  assert.equal(JSON.parse(sh(`proctor task list --deleted --json`)).tasks.length, 0);
});

test("script in a title, a comment, a file's name, a diff or a picture stays text", async () => {
  await page.goto(`${origin}/new`);
  await page.getByLabel("Title").fill(EVIL);
  for (const [type, bytes] of [["image/png", PNG], ["image/png", btoa("<svg xmlns='http://www.w3.org/2000/svg' onload='alert(3)'/>")]]) {
    await page.getByLabel("Description").evaluate((field, [type, bytes]) => {
      const clipboardData = new DataTransfer();
      clipboardData.items.add(new File([Uint8Array.from(atob(bytes), (c) => c.charCodeAt(0))], "a", { type }));
      field.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
    }, [type, bytes]);
  }
  await page.getByRole("button", { name: "Create" }).click();
  await page.waitForFunction(() => document.querySelector(".prose img")?.naturalWidth === 1);
  const [url, disguised] = [page.url(), await page.locator(".prose img").last().getAttribute("src")];
  await page.getByLabel("A comment").fill(`${EVIL} [a](javascript:alert(4)) ![b](http://127.0.0.1:1/b.png)`);
  await page.getByRole("button", { name: "Comment" }).click();
  await page.locator(".message", { hasText: EVIL }).waitFor();

  sh(`proctor run --task ${url.split("/").pop()} --command "echo '${EVIL}' > '<img src=x onerror=alert(5)>.html'"`);
  await page.goto(`${url}/diff`);
  await page.locator("summary", { hasText: "<img src=x onerror=alert(5)>.html" }).waitFor();
  await page.locator(".add", { hasText: EVIL }).waitFor();
  await page.goto(origin + disguised);
  await page.goto(origin);
  await page.locator(".card", { hasText: EVIL }).waitFor();
  assert.deepEqual(alarms, []);
});

test("another origin can neither read nor act, even on the same host", async () => {
  const id = create("Stay");
  const server = createServer((_, reply) => reply.end("Another site")).listen(0, "127.0.0.1");
  const other = await page.context().newPage();
  await other.goto(`http://127.0.0.1:${server.address().port}`);
  const statuses = [];
  other.on("response", (reply) => statuses.push(reply.status()));
  assert.equal(await other.evaluate((url) => fetch(url, { credentials: "include" }).then(() => "read", () => "refused"), origin), "refused");
  await other.setContent(`<form method=post action="${origin}/tasks/${id}"><button name=do value=move></button><input name=stage value=spec></form>`);
  await other.click("button");
  await other.waitForURL(`${origin}/tasks/${id}`);
  server.close().closeAllConnections();
  assert.deepEqual([statuses.at(-1), stageOf(id)], [403, "backlog"]);
});
